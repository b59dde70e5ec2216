//! The user's own set-up on its way into an agent's state, with no guest.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use clawk_api::{Call, Caller, Event};
use clawk_vmm::Cache;
use serde_json::{Value, json};

use super::*;
use crate::lock::Locked;
use crate::store::Pinned;

struct Desk {
    user: PathBuf,
    sandbox: Sandbox,
    record: Record,
    notices: Arc<Mutex<String>>,
    _folder: tempfile::TempDir,
}

impl Desk {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let [user, repo, root] =
            ["user", "repo", "home"].map(|name| folder.path().canonicalize().unwrap().join(name));
        fs::create_dir(&repo).unwrap();
        let variables = [("DOCS_TOKEN".into(), "hush-variable".into())].into();
        let caller = Caller { user_home: Some(user.clone()), variables, ..Caller::default() };
        let notices = Arc::<Mutex<String>>::default();
        let heard = notices.clone();
        let call = Call::new(caller, move |event| {
            if let Event::Notice(text) = event {
                *heard.locked() += &(text + "\n");
            }
            None
        });
        let record = Record::new(repo, Pinned::default(), Pinned::default());
        let home = Home::new(root.clone(), Cache::new(root.join("cache")), call);
        let sandbox = home.create_new(&"repo".parse().unwrap(), &record).unwrap();
        Self { user, sandbox, record, notices, _folder: folder }
    }

    fn write(&self, path: &str, bytes: impl AsRef<[u8]>) {
        let path = self.user.join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    fn in_guest(&self, path: &str) -> PathBuf {
        let (share, rest) = crate::agents::state::place_of(Path::new(path));
        self.sandbox.agent_state(&self.record).join(share).join(rest)
    }

    fn settings(&self, path: &str) -> Value {
        document::parse(path.as_ref(), &fs::read(self.in_guest(path)).unwrap()).unwrap()
    }

    /// Returns each secret's first host and value, and the notices.
    fn start(&self) -> (Vec<String>, String) {
        let equipment = Equipment::gather(self.sandbox.home(), &self.record, None, true).unwrap();
        let secrets = equipment.secrets.clone();
        let placeholder =
            |(secret, _): &(Secret, _)| (secret.name().into(), "clawk-placeholder-0".into());
        let env: Vec<_> = secrets.iter().map(placeholder).collect();
        equipment.deliver(&self.sandbox, &self.record, &env).unwrap();
        let describe = |(secret, value): (Secret, Option<String>)| {
            format!("{} {}", secret.hosts()[0], value.unwrap())
        };
        (secrets.into_iter().map(describe).collect(), std::mem::take(&mut self.notices.locked()))
    }

    fn assert_no_credential_in_guest(&self) {
        let state = self.sandbox.agent_state(&self.record);
        let found =
            std::process::Command::new("grep").args(["-r", "hush"]).arg(state).output().unwrap();
        assert_eq!(found.status.code(), Some(1), "{found:?}");
    }
}

#[test]
fn files_follow_the_hosts_edits_and_nothing_comes_back() {
    let desk = Desk::new();
    desk.write(".claude/CLAUDE.md", "one");
    desk.write(".claude/skills/a/SKILL.md", "skill");
    desk.write(".claude/settings.json", r#"{"model": "opus", "theme": "dark"}"#);
    desk.start();
    fs::write(desk.in_guest(".claude/CLAUDE.md"), "the guest's").unwrap();
    fs::write(
        desk.in_guest(".claude/settings.json"),
        r#"{"model": "opus", "theme": "dark", "own": 1}"#,
    )
    .unwrap();
    desk.start();
    assert_eq!(fs::read_to_string(desk.user.join(".claude/CLAUDE.md")).unwrap(), "one");

    desk.write(".claude/CLAUDE.md", "second");
    desk.write(".claude/settings.json", "\u{feff}// mine\r\n{\"theme\": \"light\",}\r\n");
    fs::remove_dir_all(desk.user.join(".claude/skills/a")).unwrap();
    desk.start();
    assert_eq!(fs::read_to_string(desk.in_guest(".claude/CLAUDE.md")).unwrap(), "second");
    assert_eq!(
        fs::read_to_string(desk.in_guest(".claude/CLAUDE.md.guest")).unwrap(),
        "the guest's"
    );
    assert_eq!(desk.settings(".claude/settings.json"), json!({ "own": 1, "theme": "light" }));
    assert!(!desk.in_guest(".claude/skills/a").exists());

    desk.write(".claude/settings.json", "{\"theme\": ");
    assert!(desk.start().1.contains("settings.json cannot be read"));
    assert_eq!(desk.settings(".claude/settings.json")["theme"], "light");
}

#[test]
fn credentials_become_placeholders_or_stay_out_with_one_notice() {
    let desk = Desk::new();
    let servers = json!({
        "web": { "url": "https://web.test/mcp", "headers": { "Authorization": "Bearer hush-header", "X-Team-Secret": "hush" } },
        "keyed": { "url": "https://keyed.test/mcp?api_key=hush" },
        "tool": { "command": "/opt/homebrew/bin/npx", "args": ["tool"], "env": { "TOOL_TOKEN": "hush", "LEVEL": "2" } },
        "db": { "command": "npx", "args": ["db", "postgres://me:hush@db.test"] },
    });
    desk.write(
        ".claude.json",
        json!({ "mcpServers": servers, "primaryApiKey": "hush" }).to_string(),
    );
    desk.write(".claude/settings.json", r#"{"apiKeyHelper": "hush", "env": {"ANTHROPIC_AUTH_TOKEN": "hush-env", "ANTHROPIC_BASE_URL": "https://gw.test"}}"#);
    desk.write(".claude/.credentials.json", "hush");
    desk.write(".claude/skills/a/.env", "A=hush");
    desk.write(".claude/skills/a/SKILL.md", "use ghp_hush0123456789012345678901");
    desk.write(
        ".codex/config.toml",
        "[mcp_servers.docs]\nurl = 'https://docs.test'\nbearer_token_env_var = 'DOCS_TOKEN'\n",
    );

    let (secrets, notices) = desk.start();
    assert_eq!(secrets, ["gw.test hush-env", "web.test hush-header", "docs.test hush-variable"]);
    desk.assert_no_credential_in_guest();
    let expected = json!({
        "web": { "url": "https://web.test/mcp", "headers": { "Authorization": "Bearer clawk-placeholder-0" } },
        "tool": { "command": "npx", "args": ["tool"], "env": { "LEVEL": "2" } },
    });
    assert_eq!(desk.settings(".claude/.claude.json")["mcpServers"], expected);
    for part in [
        "X-Team-Secret",
        "mcpServers.keyed",
        "secrets ( TOOL_TOKEN HOST )",
        "mcpServers.db",
        ".env",
        "SKILL.md",
        "apiKeyHelper",
    ] {
        assert!(notices.contains(part), "{part}: {notices}");
    }
    assert_eq!(desk.start().1, "");
}

#[test]
fn what_cannot_run_stays_out_and_a_hooks_script_comes_along() {
    let desk = Desk::new();
    let user = desk.user.display();
    desk.write(".claude/status.sh", "echo");
    desk.write(".claude/.credentials.json", "hush");
    desk.write("bin/mine", "");
    let hook = |command: &str| json!({ "type": "command", "command": command });
    let hooks = [
        hook("afplay done.aiff"),
        hook(&format!("{user}/bin/mine")),
        hook("cat ~/.claude/.credentials.json"),
    ];
    let settings = json!({ "statusLine": hook(&format!("bash {user}/.claude/status.sh")), "hooks": { "Stop": [{ "hooks": hooks }] } });
    desk.write(".claude/settings.json", settings.to_string());
    desk.write(
        ".gemini/settings.json",
        r#"{"mcpServers": {"ide": {"httpUrl": "http://localhost:3845/mcp"}}}"#,
    );

    let (_, notices) = desk.start();
    let given = desk.settings(".claude/settings.json");
    assert_eq!(given["statusLine"]["command"], "bash /home/agent/.claude/status.sh");
    assert_eq!(given["hooks"]["Stop"][0]["hooks"], json!([hooks[2]]));
    assert!(desk.in_guest(".claude/status.sh").exists());
    assert_eq!(desk.settings(".gemini/settings.json")["mcpServers"], json!({}));
    assert_eq!(notices.lines().count(), 3, "{notices}");
    desk.assert_no_credential_in_guest();
}

#[test]
fn the_users_links_are_followed_but_none_that_a_guest_could_have_made() {
    let desk = Desk::new();
    desk.write("dotfiles/CLAUDE.md", "mine");
    desk.write("secret", "hush");
    desk.write(".claude/skills/a/SKILL.md", "");
    symlink(desk.user.join("secret"), desk.record.workspace.join("skill.md")).unwrap();
    let link =
        |target: PathBuf, name| symlink(target, desk.user.join(".claude").join(name)).unwrap();
    link(desk.user.join("dotfiles/CLAUDE.md"), "CLAUDE.md");
    link(desk.record.workspace.join("skill.md"), "skills/a/more.md");
    link(desk.user.clone(), "skills/loop");

    assert!(desk.start().1.contains("a sandbox can write to"));
    assert_eq!(fs::read_to_string(desk.in_guest(".claude/CLAUDE.md")).unwrap(), "mine");
    desk.assert_no_credential_in_guest();
}
