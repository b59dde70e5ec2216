//! The real agents, which `clawk update` has put in the cache, against stand-ins for their providers.

mod attempts;
mod login;
mod models;
mod terminal;

use std::fs;
use std::net::TcpListener;

use clawk_lab::{HttpsServer, Lab, Reply, Request, TestCa};

use crate::fixture::{Outcome, Project, assert_contains};
use crate::remote::host_tools::Far;

const KEY: &str = "sk-ant-oat01-the-real-one";

/// A project in a namespace with no route out, where one server has all of `names`.
struct Bed {
    project: Project,
    api: HttpsServer,
    ca: TestCa,
    lab: Lab,
}

impl Bed {
    fn new(names: &[&str], answer: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> Self {
        let lab = Lab::enter();
        let ca = TestCa::generate();
        names.iter().for_each(|name| _ = lab.name(name));
        let api = HttpsServer::start(lab.listen(443), &ca, names, answer);
        let mut project = Project::new();
        project.env.push(("SSL_CERT_FILE", ca.path().into()));
        project.give_own_home();
        let modfile = r#"sandbox ( agent ( instructions "Prefer pnpm" ) )"#;
        fs::write(project.repo.join("clawk.mod"), modfile).unwrap();
        Self { project, api, ca, lab }
    }

    /// Runs an agent that is to write the file, and returns what it has printed.
    #[track_caller]
    fn edit(&self, args: &[&str]) -> String {
        let said = self.project.clawk(args).succeeds();
        let file = self.project.repo.join("notes.txt");
        assert_eq!(fs::read_to_string(&file).expect(&said), "edited\n");
        fs::remove_file(file).unwrap();
        said
    }
}

/// Every request for a model's answer had `value` in this header, and there was one.
#[track_caller]
fn assert_sent(api: &HttpsServer, header: &str, value: &str) {
    let requests = api.requests();
    let is_for_model = |it: &&Request| {
        ["/messages", "/responses", "Content"].iter().any(|end| it.target.contains(end))
    };
    let mut sent: Vec<_> =
        requests.iter().filter(is_for_model).map(|it| it.header(header)).collect();
    sent.dedup();
    assert_eq!(sent, [Some(value)]);
}

#[test]
fn under_strict_codex_edits_the_repo_through_a_gateway_with_only_openais_variables() {
    let mut bed = Bed::new(&["gateway.test"], models::answer);
    bed.project.env.extend([
        ("OPENAI_API_KEY", KEY.into()),
        ("OPENAI_BASE_URL", "https://gateway.test/v1".into()),
    ]);
    let said = bed.edit(&["run", "--strict", "codex", "--", "exec", "first-prompt"]);
    assert_contains(&said, "a clawk sandbox, Prefer pnpm, first-prompt");
    assert_sent(&bed.api, "authorization", &format!("Bearer {KEY}"));
}

#[test]
fn claude_code_works_on_a_remote_with_the_users_set_up_and_its_conversation_moves_home() {
    let mut bed = Bed::new(&["api.anthropic.com"], models::answer);
    let _far = Far::added_to(&mut bed.project);
    bed.project.env.push(("ANTHROPIC_API_KEY", KEY.into()));
    let project = &bed.project;
    project.write_own(".claude/CLAUDE.md", "Answer in rhyme");
    project.clawk(&["setup", "--yes"]).succeeds();
    let said =
        project.clawk(&["--on=far", "--yes", "--strict", "--", "-p", "first-prompt"]).succeeds();
    assert_contains(&said, "Prefer pnpm");
    assert_sent(&bed.api, "x-api-key", KEY);
    assert_eq!(project.sh("cat ~/.claude/CLAUDE.md notes.txt"), "Answer in rhymeedited");

    project.clawk(&["move", "--to", "local"]).succeeds();
    let resumed = project.clawk(&["--", "--continue", "-p", "second-prompt"]).succeeds();
    assert_contains(&resumed, "first-prompt, second-prompt");
}

#[test]
fn opencode_edits_the_repo_under_strict() {
    let mut bed = Bed::new(&["api.anthropic.com"], models::answer);
    bed.project.env.push(("ANTHROPIC_API_KEY", KEY.into()));
    let said = bed.edit(&[
        "run",
        "--strict",
        "opencode",
        "--",
        "run",
        "--pure",
        "--title=test",
        "--model=anthropic/claude-sonnet-4-5",
        "first-prompt",
    ]);
    assert_contains(&said, "a clawk sandbox, Prefer pnpm, first-prompt");
    assert_sent(&bed.api, "x-api-key", KEY);
}

#[test]
fn under_strict_pi_edits_the_repo_through_a_gateway_on_the_hosts_loopback() {
    let mut bed = Bed::new(&["unused.test"], models::answer);
    let listener = TcpListener::bind("127.0.0.1:4000").unwrap();
    let gateway = HttpsServer::without_tls(listener, models::answer);
    bed.project.env.extend([
        ("ANTHROPIC_API_KEY", "real".into()),
        ("ANTHROPIC_BASE_URL", "http://127.0.0.1:4000".into()),
    ]);
    assert_contains(
        &bed.edit(&["run", "--strict", "pi", "--", "-p", "first-prompt"]),
        "a clawk sandbox, Prefer pnpm, first-prompt",
    );
    assert_sent(&gateway, "x-api-key", "real");
    assert_sent(&gateway, "host", "localhost:4000");
}

#[test]
fn gemini_edits_the_repo_under_strict_and_keeps_its_state() {
    let mut bed = Bed::new(&["generativelanguage.googleapis.com"], models::answer);
    bed.project.env.push(("GEMINI_API_KEY", KEY.into()));
    let said = bed.edit(&[
        "run",
        "--strict",
        "gemini",
        "--",
        "--model=gemini-2.5-pro",
        "-p",
        "first-prompt",
    ]);
    assert_contains(&said, "a clawk sandbox, Prefer pnpm, first-prompt");
    assert_sent(&bed.api, "x-goog-api-key", KEY);
    bed.project.clawk(&["destroy"]).succeeds();
    bed.project.sh("grep -rq first-prompt ~/.gemini/");
}

#[test]
fn a_key_for_bedrock_goes_to_the_users_region() {
    let mut bed = Bed::new(&["bedrock-runtime.eu-west-1.amazonaws.com"], |_| {
        Reply::new(400, r#"{"message":"enough"}"#)
    });
    let variables = [
        ("CLAUDE_CODE_USE_BEDROCK", "1"),
        ("AWS_REGION", "eu-west-1"),
        ("AWS_BEARER_TOKEN_BEDROCK", "real"),
    ];
    bed.project.env.extend(variables.map(|(name, value)| (name, value.into())));
    bed.project.clawk(&["--", "--bare", "-p", "first-prompt"]).fails_with(1);
    let requests = bed.api.requests();
    let asked = requests.iter().find(|it| it.target.contains("/invoke")).unwrap();
    assert_eq!(asked.header("authorization"), Some("Bearer real"));
}
