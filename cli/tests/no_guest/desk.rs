//! A user with a home, some repositories and a shell.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use clawk_vmm::Cache;
use serde_json::Value;
use tempfile::TempDir;

const PRELUDE: &str = r#"set -e
commit() { echo "$1" >> "${2:-$1}"; git add "${2:-$1}"; git commit -qm "$1"; }
repo() { git init -q "$1"; (cd "$1"; commit first); }
"#;

pub struct Desk {
    /// Holds `me`, the user's home, `clawk`, and `code`, where scripts start.
    pub root: PathBuf,
    pub env: Vec<(&'static str, String)>,
    _folder: TempDir,
}

impl Desk {
    /// With the repositories `api` and `web`.
    pub fn new() -> Self {
        // On the cache's filesystem, more often than /tmp is, so that images can be linked.
        let folder = TempDir::with_prefix_in("clawk é", "/var/tmp").unwrap();
        let desk =
            Self { root: folder.path().canonicalize().unwrap(), env: vec![], _folder: folder };
        let config =
            "[user]\nname = Test\nemail = test@example.com\n[init]\ndefaultBranch = main\n";
        desk.write("../me/.gitconfig", config);
        desk.sh("repo api; repo web");
        desk
    }

    /// With a root that includes both, each of which has an origin in `../remotes/acme`.
    pub fn with_workspace() -> Self {
        let desk = Self::new();
        desk.write("clawk.mod", "sandbox ( includes ( ./api ./web ) )");
        desk.sh(r#"for name in api web; do
            origin="$ROOT/remotes/acme/$name.git"; git clone -q --bare $name "$origin"
            git -C $name remote add origin "$origin"; git -C $name fetch -q
        done"#);
        desk
    }

    pub fn write(&self, path: &str, text: &str) {
        let path = self.root.join("code").join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// Returns stdout and stderr, with `ROOT` in place of the root's path.
    #[track_caller]
    fn run(&self, script: &str, status: i32) -> [String; 2] {
        let programs = Path::new(env!("CARGO_BIN_EXE_clawk")).parent().unwrap().display();
        let output = Command::new("bash")
            .args(["-c", &format!("{PRELUDE}{script}")])
            .current_dir(self.root.join("code"))
            .env_clear()
            .env("PATH", format!("{programs}:{}", env::var("PATH").unwrap()))
            .env("CLAWK_CACHE", Cache::from_env().unwrap().path())
            .envs(
                [("ROOT", ""), ("HOME", "me"), ("CLAWK_HOME", "clawk"), ("WORK", "clawk/work")]
                    .map(|(name, path)| {
                        (name, self.root.join(path).components().collect::<PathBuf>())
                    }),
            )
            .envs(self.env.iter().cloned())
            .stdin(Stdio::null())
            .output()
            .unwrap();
        let texts = [output.stdout, output.stderr].map(|bytes| {
            String::from_utf8_lossy(&bytes).trim_end().replace(self.root.to_str().unwrap(), "ROOT")
        });
        assert_eq!(output.status.code(), Some(status), "{script}\n{}", texts.join("\n"));
        texts
    }

    /// The output of a script that must succeed.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.run(script, 0)[0].clone()
    }

    /// The script must end with `status`, having said each of `parts` on stderr.
    #[track_caller]
    pub fn says(&self, script: &str, status: i32, parts: &[&str]) -> String {
        let [_, said] = self.run(script, status);
        for part in parts {
            assert!(said.contains(part), "{script}: {part:?} is not in:\n{said}");
        }
        said
    }

    #[track_caller]
    pub fn json(&self, script: &str) -> Value {
        serde_json::from_str(&self.sh(script)).unwrap()
    }

    #[track_caller]
    pub fn record(&self, name: &str) -> Value {
        self.json(&format!(r#"cat "$CLAWK_HOME/sandboxes/{name}/record.json""#))
    }

    /// `repo branch status` for each of the branches of the ticket `T`.
    #[track_caller]
    pub fn branches(&self) -> Vec<String> {
        let status = self.json("clawk status T --json");
        let line = |entry: &Value| {
            ["name", "branch", "status"].map(|field| entry[field].as_str().unwrap()).join(" ")
        };
        status["branches"].as_array().unwrap().iter().map(line).collect()
    }
}
