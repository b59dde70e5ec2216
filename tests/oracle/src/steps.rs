//! Random steps of everyday work. They are drawn blind, so some fail, and must then fail alike.

use fastrand::Rng;

use crate::Kind;

const FILES: &[&str] =
    &["a", "a", "b", "b", "c", "d/x", "d/y", "d/e/z", "f/g", ".env", "'s p'", "x.log", "x.o"];
const FOLDERS: &[&str] = &["d", "d/e", "f", "h"];
const BRANCHES: &[&str] = &["main", "topic", "third"];

/// Writes `$2` over the start of the file `$1` through a shared mapping, by reading into that.
const MMAP: &str = r#"perl -e 'use Config; my ($map, $read) = $Config{archname} =~ /^x86/ ? (9, 0) : (222, 63);
    open F, "+<", $ARGV[0] or die; -s F > length $ARGV[1] or die; pipe R, W; syswrite W, $ARGV[1];
    syscall($read, fileno R, syscall($map, 0, 4096, 3, 1, fileno F, 0), length $ARGV[1]) > 0 or die'"#;

/// One command line.
#[derive(Clone, Debug)]
pub struct Step {
    /// For `sh -e`, in the workspace.
    pub script: String,
    /// It reaches outside the workspace, or into `.git/config`, as only the host can.
    pub needs_host: bool,
}

/// A source of steps. Each text that one writes is a line that no other has.
pub struct Steps {
    /// Also for the caller's own choices.
    pub random: Rng,
    kind: Kind,
    count: u32,
}

impl Steps {
    /// For the repository [`Kind::of_seed`].
    pub fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), kind: Kind::of_seed(seed), count: 0 }
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.random.usize(..choices.len())]
    }

    fn file(&mut self) -> &'static str {
        match self.kind {
            Kind::Lfs if self.random.u8(..4) == 0 => self.pick(&["big.bin", "d/new.bin"]),
            _ => self.pick(FILES),
        }
    }

    fn any_path(&mut self) -> &'static str {
        if self.random.bool() { self.file() } else { self.pick(FOLDERS) }
    }

    fn text(&mut self, author: &str) -> String {
        self.count += 1;
        format!("{author}-{}", self.count)
    }

    /// Any step. What it writes starts with `author` and a hyphen.
    pub fn any(&mut self, author: &str) -> Step {
        let script = match self.random.u8(..20) {
            0..8 => self.file_operation(author),
            8..16 => self.git(author),
            16..19 => self.of_the_kind(author),
            _ => {
                let script = self.pick(&[
                    "git worktree add -q --detach ../outside",
                    "git -C ../outside commit -qm outside --allow-empty",
                    "git config core.autocrlf input",
                    "git config --replace-all alias.save 'commit -qam local'",
                ]);
                return Step { script: script.into(), needs_host: true };
            }
        };
        Step { script, needs_host: false }
    }

    /// A step that runs no git.
    pub fn file_operation(&mut self, author: &str) -> String {
        let text = self.text(author);
        let file = self.file();
        let other = self.file();
        let path = self.any_path();
        let to = self.any_path();
        let folder = self.pick(FOLDERS);
        let line = self.pick(&["1", "3", "10", "$"]);
        match self.random.u8(..22) {
            0 | 1 => format!("mkdir -p \"$(dirname {file})\"; echo {text} >{file}"),
            2..5 => format!("echo {text} >>{file}"),
            5..8 => format!("sed -i '{line}s/.*/{text}/' {file}"),
            8 | 9 => format!("mv -T {path} {to}"),
            10 => format!("rm -r {path}"),
            11 => format!("ln -fT {file} {other}"),
            12 => format!("rm -rf {path}; ln -s {} {path}", self.pick(&["a", "d", "nowhere"])),
            13 => format!("rm -rf {path}; mkdir -p {path}/empty; echo {text} >{path}/in"),
            14 => format!("rm -rf {folder}; echo {text} >{folder}"),
            15 => format!("chmod {} {file}", self.pick(&["755", "644", "600", "700"])),
            16 => format!("test -f {file}; {MMAP} {file} '{text}\n'"),
            17 => format!("truncate -s {} {file}", self.pick(&["0", "7", "70000"])),
            18 => format!("mv -T {file} swap; mv -T {other} {file} || :; mv -T swap {other}"),
            19 => format!("cp -pT {file} {other}"),
            20 => format!("echo {} >>.gitignore", self.pick(&[".env", "/c", "/f", "'!x.o'"])),
            _ => format!("mkdir -p {folder}"),
        }
    }

    /// A step of git's. None leaves a merge or a rebase under way.
    pub fn git(&mut self, author: &str) -> String {
        let text = self.text(author);
        let branch = self.pick(BRANCHES);
        let file = self.file();
        let script = match self.random.u8(..27) {
            0..4 => format!("git add -A; git commit -qm {text}"),
            4 => "git save".into(),
            5 => format!("git add {file}"),
            6 | 7 => format!("git switch -q {branch}"),
            8 => format!("git switch -qC {branch}"),
            9 => format!("git checkout -qf {branch}"),
            10 | 11 => format!("git merge -q {branch} || {{ git merge --abort; false; }}"),
            12 => format!("git rebase -q --autostash {branch} || {{ git rebase --abort; false; }}"),
            13 => format!("git stash -q {}", self.pick(&["", "-u"])),
            14 => "git stash pop -q || { git reset -q; false; }".into(),
            15 => format!("git reset -q {} HEAD~", self.pick(&["--hard", "--mixed", "--soft"])),
            16 => "git reset -q --hard".into(),
            17 => format!("git clean -q {}", self.pick(&["-fd", "-fdx", "-fX"])),
            18 => format!("git gc -q {}", self.pick(&["", "--prune=now"])),
            19 => format!("git worktree add -q --detach wt/{}", self.pick(&["one", "two"])),
            20 => self
                .pick(&[
                    "git worktree prune",
                    "git worktree remove -f wt/one",
                    "rm -r wt; git worktree prune",
                ])
                .into(),
            21 => format!("git sparse-checkout {}", self.pick(&["set d/e", "set f", "disable"])),
            22 => format!("git rm -q {} {file}", self.pick(&["-f", "--cached"])),
            23 => format!("git mv {file} {}", self.file()),
            24 => format!("git commit -qa --amend -m {text}"),
            25 => format!("git tag {text}"),
            _ => "git status".into(),
        };
        refreshed(script)
    }

    /// A step that needs what is special about the repository.
    pub fn of_the_kind(&mut self, author: &str) -> String {
        let text = self.text(author);
        let choices = match self.kind {
            Kind::Husky => vec![
                format!("mkdir -p .husky; echo 'true {text}' >>.husky/pre-commit"),
                "git checkout -qf topic".into(),
                "git checkout -qf main".into(),
                "rm .husky/pre-commit".into(),
            ],
            Kind::Lfs => vec![
                format!("echo {text} >>big.bin; git commit -qam {text}"),
                "touch big.bin; git commit -qam nothing".into(),
                "git lfs fsck --objects".into(),
                "rm big.bin; git checkout -q big.bin".into(),
            ],
            Kind::Submodules => vec![
                format!("cd lib; test -e .git; echo {text} >>l; git commit -qam {text}"),
                "git submodule -q update --init".into(),
                "git submodule -q deinit -f lib".into(),
                "git submodule -q add ./.git/upstream/lib vendor/lib".into(),
                "cd vendor/lib; test -e .git; git pull -q".into(),
                "cd lib; test -e .git; git fetch -q origin".into(),
            ],
            _ => return self.git(author),
        };
        refreshed(self.random.choice(choices).unwrap())
    }
}

/// Some commands rewrite each file whose times differ from the index's, which is a matter of luck.
fn refreshed(script: String) -> String {
    let goes_by_times =
        ["--hard", "-qf", "stash", "sparse"].iter().any(|word| script.contains(word));
    if goes_by_times { format!("git update-index -q --refresh || :; {script}") } else { script }
}
