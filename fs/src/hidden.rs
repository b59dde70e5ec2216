//! Which paths do not exist for the guest.
//!
//! Patterns are matched against whole host paths, so what one export hides stays hidden in another
//! that overlaps it.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use gix_glob::wildmatch;
use gix_glob::wildmatch::Mode;

use super::name::fold;

#[derive(Clone, Debug)]
enum Part {
    /// `**`: any number of folders.
    AnyDepth,
    Exact(String),
    Glob(Glob),
}

/// One name of a pattern, as it was written and folded.
#[derive(Clone, Debug)]
struct Glob([String; 2]);

impl Glob {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let glob = Self([text.into(), fold(text.as_bytes())]);
        // Git takes these for patterns that match nothing, which would hide nothing in silence.
        let mut rest = text.as_bytes();
        while let Some(byte) = rest.split_off_first() {
            match byte {
                b'\\' => _ = rest.split_off_first().ok_or("it ends in a backslash")?,
                b'[' => {
                    let first = usize::from(matches!(rest.first(), Some(b'!' | b'^'))) + 1;
                    let end = rest.iter().skip(first).position(|&byte| byte == b']');
                    rest = &rest[first + end.ok_or("a range has no closing bracket")? + 1..];
                }
                _ => {}
            }
        }
        Ok(glob)
    }

    /// Folding alone is not enough: `[^e]*` matches `Example`, and `[[:upper:]]` no folded name.
    fn matches(&self, name: &[u8], folded: &str) -> bool {
        let [exact, lower] = &self.0;
        let matches = |pattern: &str, name: &[u8]| {
            wildmatch(pattern.into(), name.into(), Mode::NO_MATCH_SLASH_LITERAL)
        };
        // To git a `?` is one byte, and to people it is one letter.
        let narrow = |text: &str| text.replace(|c: char| !c.is_ascii(), "\x7f");
        let by_letters = || {
            !folded.is_ascii()
                && lower.contains(['?', '['])
                && matches(&narrow(lower), narrow(folded).as_bytes())
        };
        matches(exact, name) || matches(lower, folded.as_bytes()) || by_letters()
    }
}

/// Says what is wrong with `text` as a pattern for [`Export::hide`](super::Export::hide).
pub fn check_pattern(text: &str) -> Result<(), &'static str> {
    Pattern::parse(Path::new("/"), text).map(drop)
}

/// The host paths that one rule hides, along with all that is in them.
#[derive(Clone, Debug)]
pub struct Pattern(Vec<Part>);

fn components(path: &Path) -> impl Iterator<Item = &[u8]> {
    path.as_os_str().as_bytes().split(|&byte| byte == b'/').filter(|name| !name.is_empty())
}

impl Pattern {
    pub fn exact(path: &Path) -> Self {
        Self(components(path).map(|name| Part::Exact(fold(name))).collect())
    }

    /// Reads `text` as a line of a `.gitignore` in `folder`.
    pub fn parse(folder: &Path, text: &str) -> Result<Self, &'static str> {
        let trimmed = text.trim_end_matches(' ');
        let keeps_a_space = trimmed.len() < text.len() && trimmed.ends_with('\\');
        let text = &text[..trimmed.len() + usize::from(keeps_a_space)];
        let is_any_depth = |name: &str| name.len() > 1 && name.bytes().all(|byte| byte == b'*');
        let names: Vec<_> = text.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
        if text.starts_with('!') {
            return Err("a pattern cannot make an exception");
        }
        if names.iter().all(|name| is_any_depth(name)) || names.contains(&"..") {
            return Err("it must name something inside the share");
        }
        let mut pattern = Self::exact(folder);
        if !text.trim_end_matches('/').contains('/') {
            pattern.0.push(Part::AnyDepth);
        }
        for name in names {
            let part =
                if is_any_depth(name) { Part::AnyDepth } else { Part::Glob(Glob::parse(name)?) };
            pattern.0.push(part);
        }
        Ok(pattern)
    }
}

/// How far each pattern has got in one folder, as sorted pairs of pattern and part. Two folders
/// with equal state hide the same paths below them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MatchState(Vec<(usize, usize)>);

#[derive(Default)]
pub struct Hidden(Vec<Pattern>);

impl Hidden {
    pub fn extend(&mut self, patterns: Vec<Pattern>) {
        self.0.extend(patterns);
    }

    /// The state at the top of an export, which is visible because the user chose to share it.
    pub fn start(&self, folder: &Path) -> MatchState {
        let mut state = MatchState::default();
        (0..self.0.len()).for_each(|pattern| _ = self.reach(&mut state, pattern, 0));
        components(folder).fold(state, |state, name| self.advance(&state, name).0)
    }

    /// The state inside the entry `name`, or `None` if that is hidden.
    pub fn step(&self, state: &MatchState, name: &[u8]) -> Option<MatchState> {
        let (next, matched) = self.advance(state, name);
        (!matched).then_some(next)
    }

    fn part(&self, pattern: usize, part: usize) -> Option<&Part> {
        self.0.get(pattern)?.0.get(part)
    }

    fn advance(&self, state: &MatchState, name: &[u8]) -> (MatchState, bool) {
        let mut next = MatchState::default();
        let mut matched = false;
        let folded = if state.0.is_empty() { String::new() } else { fold(name) };
        for &(pattern, part) in &state.0 {
            let reached = match self.part(pattern, part) {
                Some(Part::AnyDepth) => part,
                Some(Part::Exact(exact)) if *exact == folded => part + 1,
                Some(Part::Glob(glob)) if glob.matches(name, &folded) => part + 1,
                _ => continue,
            };
            matched |= self.reach(&mut next, pattern, reached);
        }
        next.0.sort_unstable();
        next.0.dedup();
        (next, matched)
    }

    /// Adds a position and those that `**` skips to. Returns whether the pattern is complete.
    fn reach(&self, state: &mut MatchState, pattern: usize, mut part: usize) -> bool {
        while let Some(next) = self.part(pattern, part) {
            state.0.push((pattern, part));
            if !matches!(next, Part::AnyDepth) {
                return false;
            }
            part += 1;
        }
        true
    }
}
