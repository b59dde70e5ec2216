//! Running one seed twice.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Output;

use crate::{Kind, Shell, Steps, succeeded};

/// What both sides can see.
const VIEW: &str = r#"find . -name .git -prune -o -type d -printf '%p %m\n' -o -printf '%p %y %m %n %s %l\n' \
        -type f -exec cksum {} +
    git status --porcelain=v2 --branch --ignored --untracked-files=all 2>&1 || :"#;
const REPOSITORY: &str = r#"git for-each-ref; git ls-files --stage -t; git stash list
    git worktree list --porcelain | awk '/^worktree/ { name = $2 } { print name, $0 }'
    git fsck --no-dangling --no-progress 2>&1 || echo fsck failed
    for nested in lib vendor/lib wt/one ../outside; do
        [ ! -e $nested/.git ] || git -C $nested status --porcelain=v2 --branch 2>&1 | sed "s,^,$nested ,"
    done"#;

/// Runs scripts on a shared workspace.
pub trait Guest {
    /// Runs `script` as [`Shell::attempt`] would.
    fn attempt(&self, script: &str) -> Output;
    /// Gives the host the guest's changes to guarded files, as a user would after reading them.
    fn apply_held(&self);
}

fn lines(text: &str, top: &Path) -> BTreeSet<String> {
    // An intended difference: the host keeps the untracked hooks that a guest deletes.
    let is_compared = |line: &&str| !line.contains(".husky/_") && !line.starts_with("./.husky 755");
    text.replace(top.to_str().unwrap(), "TOP").lines().filter(is_compared).map(Into::into).collect()
}

fn differ(what: &str, expected: &BTreeSet<String>, found: &BTreeSet<String>) -> Result<(), String> {
    let missing = expected.difference(found).map(|line| format!("\n- {line}"));
    let extra = found.difference(expected).map(|line| format!("\n+ {line}"));
    let report: String = missing.chain(extra).collect();
    if report.is_empty() { Ok(()) } else { Err(format!("{what} differs:{report}")) }
}

/// Runs `count` steps of `seed` in the empty folder `top`, as the user of `home`. `start` gives a
/// guest for a workspace. An error has the steps so far, and what differs.
pub fn compare<G: Guest>(
    seed: u64,
    count: usize,
    [top, home]: [&Path; 2],
    start: impl FnOnce(&Path) -> G,
) -> Result<(), String> {
    let kind = Kind::of_seed(seed);
    let tops = [top.join("native"), top.join("shared")];
    let [native, host] = tops.each_ref().map(|top| Shell::new(&kind.make(top, home), home));
    let guest = start(&host.folder);
    let check = || {
        let script = format!("{VIEW}\necho ===\n{REPOSITORY}");
        let expected = native.sh(&script);
        differ("the host", &lines(&expected, &tops[0]), &lines(&host.sh(&script), &tops[1]))?;
        let seen = succeeded(VIEW, &guest.attempt(VIEW));
        let expected = expected.split("===\n").next().unwrap();
        differ("the guest's view", &lines(expected, &tops[0]), &lines(&seen, &tops[1]))
    };

    let mut steps = Steps::new(seed);
    let mut story = format!("seed {seed}, {kind:?}");
    for index in 1..=count {
        let step = steps.any("text");
        let in_guest = steps.random.u8(..3) > 0 && !step.needs_host;
        story += &format!("\n{}: {}", if in_guest { "guest" } else { " host" }, step.script);
        let expected = native.attempt(&step.script);
        let found = if in_guest { guest.attempt(&step.script) } else { host.attempt(&step.script) };
        if expected.status.success() != found.status.success() {
            let [natively, here] =
                [expected, found].map(|it| String::from_utf8(it.stderr).unwrap());
            return Err(format!("{story}\nonly one failed.\nnatively: {natively}\nhere: {here}"));
        }
        if in_guest && kind == Kind::Husky {
            guest.apply_held();
        }
        // Looking fills the guest's caches, so it is not done every time.
        if steps.random.u8(..8) == 0 || index == count {
            check().map_err(|report| format!("{story}\n{report}"))?;
        }
    }
    Ok(())
}
