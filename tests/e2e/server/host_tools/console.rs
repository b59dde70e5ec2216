//! The console, in a real browser.

use std::process::Command;

use clawk_lab::Lab;

use super::Served;
use crate::fixture::{Outcome, Project, program, tool};
use crate::remote::host_tools::Far;

const SOURCE: &str = r#"from dataclasses import dataclass


@dataclass
class Cart:
    """The items that a customer is about to buy."""

    items: list

    def total(self, discount=0):
        price = sum(item.price for item in self.items)
        return price - discount
"#;

#[test]
fn a_user_watches_types_reviews_accepts_rolls_back_and_answers_in_a_browser() {
    let lab = Lab::enter();
    let _web = lab.name("good.test").name("other.test").serve_http(80, "hello");
    let mut project = Project::at("shop", "home");
    let _far = Far::added_to(&mut project);
    project.write("src/cart.py", SOURCE);
    project.git(&["add", "."]);
    project.git(&["commit", "-qm", "first"]);
    let served = Served::start(&project, &[]);
    let mut node: Command = project.command_of("node", &["-e", include_str!("console.js")]);
    node.args([program("clawk"), program("chromium")]).arg(&served.client.url);
    println!("{}", node.env("NODE_PATH", tool("browser/node_modules")).succeeds());
}
