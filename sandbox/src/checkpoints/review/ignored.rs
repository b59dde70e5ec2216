//! Which changes git ignores, and in which folders.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Difference;
use crate::checkpoints::Timeline;
use crate::git::Git;

impl Timeline {
    /// For each ignored path, the topmost ignored folder that it lies in, or else the path itself.
    ///
    /// The rules are those of the user's workspace and the guest's files together, but the index is
    /// the user's. So no guest can have a tracked file ignored.
    pub(crate) fn ignored_among(&self, differences: &[Difference]) -> HashMap<PathBuf, PathBuf> {
        let mut found = HashMap::new();
        for (tree, host) in self.trees() {
            let top = tree.path.strip_prefix(&self.about.workspace).unwrap_or(&tree.path);
            let own = differences.iter().filter(|it| !it.is_in_git() && it.path != Path::new("."));
            let paths: Vec<_> =
                own.filter_map(|it| Some((it.path.strip_prefix(top).ok()?, it))).collect();
            let mut questions = BTreeSet::new();
            for (path, difference) in &paths {
                questions.insert(question(path, difference.is_folder()));
                for folder in folders_of(path, difference) {
                    questions.extend([
                        question(folder, true),
                        question(&folder.join(".gitignore"), false),
                    ]);
                }
            }
            let ignored = self.ask_git(tree.original(), &host, &questions);
            let is_ignored = |path: &Path, is_folder| ignored.contains(&question(path, is_folder));
            // A virtual environment or a cache has a `.gitignore` of its own that says `*`.
            let is_folded = |folder: &&Path| {
                is_ignored(folder, true) || is_ignored(&folder.join(".gitignore"), false)
            };
            for (path, difference) in paths {
                let folder = folders_of(path, difference).filter(is_folded).last();
                if is_ignored(path, difference.is_folder())
                    || (difference.is_folder() && folder.is_some())
                {
                    found.insert(difference.path.clone(), top.join(folder.unwrap_or(path)));
                }
            }
        }
        found
    }

    /// Outside a repository nothing is ignored.
    fn ask_git(
        &self,
        workspace: &Path,
        files: &Path,
        questions: &BTreeSet<Vec<u8>>,
    ) -> HashSet<Vec<u8>> {
        let users = Git::new(&self.home, workspace);
        let ask = || {
            let git_folder = users.run(["rev-parse", "--absolute-git-dir"]).ok()?;
            let tracked: HashSet<_> = users.paths(&["ls-files", "-z"]).ok()?.into_iter().collect();
            let git = Git::new(&self.home, files).with_git_folder(Some(git_folder.as_ref()));
            // Git refuses them all if one leads through a symlink.
            let is_askable = |question: &&Vec<u8>| {
                let path = Path::new(OsStr::from_bytes(question));
                let mut folders = path.ancestors().skip(usize::from(!question.ends_with(b"/")));
                !tracked.contains(path.strip_prefix(".").unwrap_or(path))
                    && !folders.any(|it| files.join(it.components().as_path()).is_symlink())
            };
            let input: Vec<u8> = questions
                .iter()
                .filter(is_askable)
                .flat_map(|it| [it, &b"\0"[..]].concat())
                .collect();
            let arguments = ["check-ignore", "--no-index", "--stdin", "-z"];
            let output = git.command_with_input(&arguments, &input).ok()?.output().ok()?;
            Some(output.stdout.split(|&byte| byte == 0).map(Vec::from).collect())
        };
        ask().unwrap_or_default()
    }
}

/// The folders that it is or lies in, from the innermost.
fn folders_of<'a>(path: &'a Path, difference: &Difference) -> impl Iterator<Item = &'a Path> {
    path.ancestors().skip(usize::from(!difference.is_folder())).filter(|it| it.parent().is_some())
}

/// The start keeps git from reading a name as a pathspec's magic.
fn question(path: &Path, is_folder: bool) -> Vec<u8> {
    [&b"./"[..], path.as_os_str().as_bytes(), if is_folder { b"/" } else { b"" }].concat()
}
