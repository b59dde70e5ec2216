//! The addresses in a Debian system's lists of sources (sources.list(5)), read without apt.

use super::index::field;

/// Where Debian's own installers and images put the archive.
pub(super) const FILES: [&str; 2] =
    ["/etc/apt/sources.list.d/debian.sources", "/etc/apt/sources.list"];

/// Each address that serves `main`, with the first suite that is taken from it.
pub(super) fn addresses(text: &str) -> Vec<(String, String)> {
    let lines = text.lines().filter(|line| !line.trim_start().starts_with('#'));
    let text: String = lines.flat_map(|line| [line.trim_end(), "\n"]).collect();
    let found = text.split("\n\n").filter_map(of_paragraph).chain(text.lines().filter_map(of_line));
    found.map(|(address, suite)| (address.into(), suite.into())).collect()
}

fn of_paragraph(paragraph: &str) -> Option<(&str, &str)> {
    let words = |name| field(paragraph, name).unwrap_or_default().split_whitespace();
    let is_used = words("Types").any(|kind| kind == "deb")
        && words("Components").any(|component| component == "main")
        && field(paragraph, "Enabled") != Some("no");
    words("URIs").next().zip(words("Suites").next()).filter(|_| is_used)
}

fn of_line(line: &str) -> Option<(&str, &str)> {
    let rest = line.trim_start().strip_prefix("deb")?.strip_prefix([' ', '\t'])?.trim_start();
    let rest = if rest.starts_with('[') { rest.split_once(']')?.1 } else { rest };
    let mut words = rest.split_whitespace();
    let found = words.next().zip(words.next());
    found.filter(|_| words.any(|component| component == "main"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_formats_give_the_addresses_that_serve_main() {
        let expected = [("http://a.test/d", "trixie"), ("http://b.test", "trixie-security")]
            .map(|(address, suite)| (address.to_owned(), suite.to_owned()));
        let lines = "# deb http://old.test trixie main\r\ndeb-src http://src.test trixie main\r\n\
                     deb [arch=amd64 signed-by=/k] http://a.test/d trixie contrib main\r\n\
                     deb http://tool.test trixie stable\r\n\
                     deb\thttp://b.test trixie-security main\r\n";
        assert_eq!(addresses(lines), expected);
        let paragraphs = "Types: deb\n# URIs: http://old.test\nURIs: http://a.test/d\n\
                          Suites: trixie trixie-updates\nComponents: main\n \n\
                          Enabled: no\nTypes: deb\nURIs: http://off.test\nSuites: sid\n\
                          Components: main\n\n\
                          types: deb deb-src\nuris: http://b.test\nsuites: trixie-security\n\
                          components: main\n";
        assert_eq!(addresses(paragraphs), expected);
    }
}
