//! Git's config files (git-config(1), "Syntax"), edited without disturbing the rest of the text.

use std::collections::BTreeMap;

/// The part of a key before its last dot: `branch "main"`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Section {
    pub name: String,
    pub subsection: Option<Vec<u8>>,
}

pub type Key = (Section, String);
pub type Values = Vec<Vec<u8>>;

#[derive(Clone, Debug)]
struct Item {
    text: Vec<u8>,
    /// The name and value, unless this is a comment or a blank.
    setting: Option<(String, Vec<u8>)>,
}

#[derive(Clone, Debug, Default)]
struct Block {
    header: Vec<u8>,
    section: Section,
    items: Vec<Item>,
}

#[derive(Clone, Debug, Default)]
pub struct Config(Vec<Block>);

impl Config {
    /// `None` for text that git would refuse.
    pub fn parse(text: &[u8]) -> Option<Self> {
        let mut cursor = Cursor(text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text));
        let mut blocks = Vec::new();
        let mut block = Block::default();
        while !cursor.0.is_empty() {
            let start = cursor.0;
            let read = |cursor: &Cursor<'_>| start[..start.len() - cursor.0.len()].to_vec();
            cursor.take_while(is_blank);
            let setting = match cursor.0.first() {
                Some(b'[') => {
                    let section = cursor.section()?;
                    let next = Block { header: read(&cursor), section, items: Vec::new() };
                    blocks.push(std::mem::replace(&mut block, next));
                    continue;
                }
                Some(b'#' | b';' | b'\n') | None => {
                    cursor.skip_line();
                    None
                }
                Some(_) => Some(cursor.setting()?),
            };
            block.items.push(Item { text: read(&cursor), setting });
        }
        blocks.push(block);
        Some(Self(blocks))
    }

    pub fn settings(&self) -> BTreeMap<Key, Values> {
        let mut settings = BTreeMap::<_, Values>::new();
        for block in &self.0 {
            for (name, value) in block.items.iter().filter_map(|item| item.setting.clone()) {
                settings.entry((block.section.clone(), name)).or_default().push(value);
            }
        }
        settings
    }

    /// The keys that `new` sets differently, each with its new values, or with none.
    pub fn changes_to(&self, new: &Self) -> Vec<(Key, Values)> {
        let old = self.settings();
        let mut new = new.settings();
        old.keys().for_each(|key| _ = new.entry(key.clone()).or_default());
        new.into_iter().filter(|(key, values)| old.get(key) != Some(values)).collect()
    }

    pub fn set(&mut self, (section, name): &Key, values: &Values) {
        self.0.retain_mut(|block| {
            if block.section != *section {
                return true;
            }
            block.items.retain(|item| item.setting.as_ref().is_none_or(|(other, _)| other != name));
            !values.is_empty() || block.items.iter().any(|item| !item.text.trim_ascii().is_empty())
        });
        if !values.is_empty() && !self.0.iter().any(|block| block.section == *section) {
            let quoted = section.subsection.as_ref().map(|text| [b" ", &*quote(text)].concat());
            let header = [b"[", section.name.as_bytes(), &quoted.unwrap_or_default(), b"]\n"];
            self.0.push(Block { header: header.concat(), section: section.clone(), items: vec![] });
        }
        if let Some(block) = self.0.iter_mut().rfind(|block| block.section == *section) {
            block.items.extend(values.iter().map(|value| {
                let plain = value.iter().all(|b| b.is_ascii_alphanumeric() || b"/._-".contains(b));
                let shown = if plain { value.clone() } else { quote(value) };
                let text = [b"\t", name.as_bytes(), b" = ", &shown, b"\n"].concat();
                Item { text, setting: Some((name.clone(), value.clone())) }
            }));
        }
    }

    /// Git before 2.48 refuses a repository for this extension, and works in it without. Says
    /// whether it was there.
    pub fn drop_what_old_gits_refuse(&mut self) -> bool {
        let section = Section { name: "extensions".into(), subsection: None };
        let key = (section, "relativeworktrees".to_owned());
        let is_there = self.settings().contains_key(&key);
        if is_there {
            self.set(&key, &Values::new());
        }
        is_there
    }

    pub fn text(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for block in &self.0 {
            end_line(&mut text);
            text.extend(&block.header);
            for item in &block.items {
                if item.setting.is_some() {
                    end_line(&mut text);
                }
                text.extend(&item.text);
            }
        }
        text
    }
}

/// Makes sure that what comes next does not continue the last line.
fn end_line(text: &mut Vec<u8>) {
    while text.last().is_some_and(|&last| last != b'\n')
        || text.ends_with(b"\\\n")
        || text.ends_with(b"\\\r\n")
    {
        text.push(b'\n');
    }
}

fn quote(text: &[u8]) -> Vec<u8> {
    let mut quoted = vec![b'"'];
    for &byte in text {
        match byte {
            b'"' | b'\\' => quoted.extend([b'\\', byte]),
            b'\n' => quoted.extend(b"\\n"),
            _ => quoted.push(byte),
        }
    }
    quoted.push(b'"');
    quoted
}

fn is_blank(byte: u8) -> bool {
    matches!(byte, b' ' | b'\t' | b'\r')
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    /// The end of the text reads as the end of a line.
    fn next(&mut self) -> u8 {
        if self.0.starts_with(b"\r\n") {
            self.0.split_off_first();
        }
        self.0.split_off_first().copied().unwrap_or(b'\n')
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let (taken, rest) = self.0.split_at(self.0.iter().take_while(|&&b| wanted(b)).count());
        self.0 = rest;
        taken
    }

    fn skip_line(&mut self) {
        while self.next() != b'\n' {}
    }

    fn word(&mut self, extra: &[u8]) -> String {
        let word = self.take_while(|byte| byte.is_ascii_alphanumeric() || extra.contains(&byte));
        String::from_utf8_lossy(word).to_ascii_lowercase()
    }

    fn section(&mut self) -> Option<Section> {
        self.next();
        let word = Some(self.word(b"-.")).filter(|word| !word.is_empty())?;
        let (name, mut subsection) = match word.split_once('.') {
            Some((name, rest)) => (name.to_owned(), Some(rest.as_bytes().to_vec())),
            None => (word, None),
        };
        if !self.take_while(is_blank).is_empty() {
            (self.next() == b'"').then_some(())?;
            let text = subsection.get_or_insert_default();
            text.extend((!text.is_empty()).then_some(b'.'));
            loop {
                let byte = match self.next() {
                    b'"' => break,
                    b'\\' => self.next(),
                    byte => byte,
                };
                text.push(Some(byte).filter(|byte| !matches!(byte, b'\n' | 0))?);
            }
        }
        (self.next() == b']').then_some(Section { name, subsection })
    }

    fn setting(&mut self) -> Option<(String, Vec<u8>)> {
        let name = self.word(b"-");
        name.starts_with(|first: char| first.is_ascii_alphabetic()).then_some(())?;
        self.take_while(|byte| matches!(byte, b' ' | b'\t'));
        match self.next() {
            b'\n' => Some((name, b"true".to_vec())),
            b'=' => Some((name, self.value()?)),
            _ => None,
        }
    }

    fn value(&mut self) -> Option<Vec<u8>> {
        let mut value = Vec::new();
        let mut blanks = Vec::new();
        let mut quoted = false;
        loop {
            match self.next() {
                b'\n' => return (!quoted).then_some(value),
                b'#' | b';' if !quoted => {
                    self.skip_line();
                    return Some(value);
                }
                byte if is_blank(byte) && !quoted => {
                    blanks.extend((!value.is_empty()).then_some(byte));
                }
                byte => {
                    value.append(&mut blanks);
                    match byte {
                        b'"' => quoted = !quoted,
                        b'\\' => match self.next() {
                            b'\n' => {}
                            b'n' => value.push(b'\n'),
                            b't' => value.push(b'\t'),
                            b'b' => value.push(8),
                            escaped @ (b'"' | b'\\') => value.push(escaped),
                            _ => return None,
                        },
                        _ => value.push(byte),
                    }
                }
            }
        }
    }
}
