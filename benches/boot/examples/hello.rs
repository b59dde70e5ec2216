//! What every contestant's guest runs: one line, then a wait, so that memory can be read.

fn main() {
    println!("hello from the guest");
    let _ = std::io::stdin().read_line(&mut String::new());
}
