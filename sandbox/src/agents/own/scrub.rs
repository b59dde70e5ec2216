//! Telling credentials from other text, by their names and by their looks.

use std::ops::Range;

/// How the tokens of well-known services start.
const PREFIXES: [&str; 22] = [
    "sk-",
    "sk_live_",
    "rk_live_",
    "ghp_",
    "gho_",
    "ghu_",
    "ghs_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    "ABSK",
    "ya29.",
    "npm_",
    "hf_",
    "lin_api_",
    "ntn_",
    "sbp_",
    "pypi-",
    "eyJ",
];
const MIN_TOKEN: usize = 20;
const MIN_VALUE: usize = 10;
const MAX_VALUE: usize = 4096;
/// How the names of settings that hold one end, in lower case and without separators.
const ENDINGS: [&str; 13] = [
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "credential",
    "credentials",
    "authorization",
    "cookie",
];
/// The same, as the last word of a longer name.
const LAST_WORDS: [&str; 6] = ["key", "pat", "pass", "auth", "dsn", "headers"];
/// Mach-O, for one architecture and for several.
const MAC_PROGRAMS: [&[u8]; 2] = [b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\x02"];

fn is_token_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || "-_.".contains(c)
}

fn is_token(word: &str) -> bool {
    let is_jwt_or_other = !word.starts_with("eyJ") || word.matches('.').count() >= 2;
    word.len() >= MIN_TOKEN
        && PREFIXES.iter().any(|prefix| word.starts_with(prefix))
        && word.contains(|c: char| c.is_ascii_digit() || c.is_ascii_uppercase())
        && is_jwt_or_other
}

pub(super) fn is_credential_name(name: &str) -> bool {
    let name = name.trim_start_matches('-').to_ascii_lowercase();
    let joined = name.replace(['-', '_'], "");
    ENDINGS.iter().any(|ending| joined.ends_with(ending))
        || name.rsplit_once(['-', '_']).is_some_and(|(_, last)| LAST_WORDS.contains(&last))
}

/// The words of `text`, each with where it lies.
fn words(text: &[u8]) -> Vec<(&str, Range<usize>)> {
    let mut end = 0;
    let runs = text.chunk_by(|&a, &b| is_token_char(a.into()) == is_token_char(b.into()));
    let word = |run: &'_ [u8]| {
        end += run.len();
        is_token_char(run[0].into()).then_some(end - run.len()..end)
    };
    let places = runs.filter_map(word);
    places.filter_map(|place| Some((str::from_utf8(&text[place.clone()]).ok()?, place))).collect()
}

/// Where `text` has a token, a password in a URL or after `-u`, or a value after a credential's
/// name. In a file, which may be prose or a program, such a value must also look random.
fn credentials(text: &[u8], is_file: bool) -> Vec<Range<usize>> {
    let words = words(text);
    let word = |index: Option<usize>| index.and_then(|it| words.get(it)).map_or("", |it| it.0);
    let gap_before = |index: usize| {
        let start = index.checked_sub(1).and_then(|it| words.get(it)).map_or(0, |it| it.1.end);
        &text[start..words.get(index).map_or(text.len(), |it| it.1.start)]
    };
    let mut found: Vec<Range<usize>> = Vec::new();
    for (index, (value, place)) in words.iter().enumerate() {
        let name = word(index.checked_sub(1));
        let gap = gap_before(index);
        let sign: Vec<_> = gap.iter().copied().filter(|byte| !b" \"'\\".contains(byte)).collect();
        let is_quoted = gap.ends_with(b"\"") || gap.ends_with(b"'");
        let is_constant = gap == b"=" && !name.contains(char::is_lowercase);
        let is_named = match &sign[..] {
            b"=" | b":" if is_file => is_credential_name(name) && (is_quoted || is_constant),
            b"=" => is_credential_name(name) || name == "key",
            b":" => is_credential_name(name),
            b"" => {
                name == "Bearer"
                    || (name == "Basic" && is_file)
                    || (name.starts_with("--") && is_credential_name(name))
            }
            _ => false,
        };
        let rest = &text[place.start..];
        let len = rest
            .iter()
            .take(MAX_VALUE)
            .take_while(|byte| byte.is_ascii_graphic() && !b"\"'`\\@&,;)<".contains(byte))
            .count();
        let is_value = match is_file {
            true => len >= MIN_VALUE && rest[..len].iter().any(u8::is_ascii_digit),
            false => *value != "Bearer",
        };
        let is_in_url =
            index > 0 && gap_before(index - 1).ends_with(b"://") && rest.get(len) == Some(&b'@');
        let is_password = gap == b":"
            && (is_in_url || matches!(word(index.checked_sub(2)), "-u" | "--user"))
            && !(is_file && is_credential_name(&format!("a_{value}")));
        if found.last().is_some_and(|last| last.end > place.start) {
        } else if (is_named && is_value) || is_password {
            found.push(place.start..place.start + len);
        } else if is_token(value) {
            found.push(place.clone());
        }
    }
    found
}

/// Whether the text of a setting has one.
pub(super) fn has_credential(text: &str) -> bool {
    !credentials(text.as_bytes(), false).is_empty()
}

/// Whether a file of this name is for credentials.
pub(super) fn is_credential_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_example = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
    let names =
        [".envrc", ".netrc", ".npmrc", ".pypirc", "auth.json", "token.json", "secrets.json"];
    names.contains(&name.as_str())
        || (name.starts_with(".env.") && !is_example)
        || [".env", "credentials.json", ".p12", ".pfx"].iter().any(|end| name.ends_with(end))
}

/// A file's contents without the tokens in it, or why none of it may go.
pub(in crate::agents) fn file(bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
    if MAC_PROGRAMS.iter().any(|start| bytes.starts_with(start)) {
        return Err("it is a program for macOS");
    }
    // Text in UTF-16 has zeroes too, but it starts with a byte order mark.
    if bytes.contains(&0) {
        let text = clawk_config::decode(bytes);
        return if text.contains('\0') { Ok(bytes.into()) } else { file(text.as_bytes()) };
    }
    if String::from_utf8_lossy(bytes).lines().any(|line| {
        line.contains("-----BEGIN ")
            && (line.trim_end().ends_with("PRIVATE KEY-----")
                || line.contains("PRIVATE KEY-----\\n"))
    }) {
        return Err("it holds a private key");
    }
    let mut clean = Vec::new();
    let mut done = 0;
    for place in credentials(bytes, true) {
        clean.extend([&bytes[done..place.start], b"left-out-by-clawk"].concat());
        done = place.end;
    }
    clean.extend(&bytes[done..]);
    Ok(clean)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_their_neighbours() {
        for name in
            ["GITHUB_PERSONAL_ACCESS_TOKEN", "apiKey", "X-Api-Key", "BRAVE_KEY", "--password"]
        {
            assert!(is_credential_name(name), "{name}");
        }
        for name in ["MAX_THINKING_TOKENS", "key", "keybindings", "bearer_token_env_var", "author"]
        {
            assert!(!is_credential_name(name), "{name}");
        }
        let given = [
            "postgres://me:pw@db.test/x",
            "https://a.test/mcp?api_key=abc",
            "server --api-key abc",
            r#"--config {"apiKey":"abc"}"#,
            "curl -u me:abc https://a.test",
            "curl -H 'Authorization: Bearer abc'",
            "ghp_0123456789abcdefghijklmnop",
        ];
        given.iter().for_each(|text| assert!(has_credential(text), "{text}"));
        for text in [
            "Bash(npm run test:*)",
            "x --token $TOKEN",
            "sk-learn-is-a-library-of-python",
            "https://a.test/?q=1",
        ] {
            assert!(!has_credential(text), "{text}");
        }
    }

    #[test]
    fn a_script_loses_its_credentials_and_a_program_keeps_its_names() {
        let script = r#"A_TOKEN=hush1/hush+hush9hush; B_TOKEN=hush1hush2/x curl -H "X: Bearer hush1hush2" pg://me:hush!@db {"api_key": "hush1hush2"}"#;
        let wide: Vec<u8> =
            format!("\u{feff}{script}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [script.as_bytes(), &wide] {
            let clean = String::from_utf8(file(bytes).unwrap()).unwrap();
            assert!(!clean.contains("hush"), "{clean}");
        }
        let program = b"token = read_token_v2(); TOKEN=$OTHER_TOKEN_1 # Bearer tokens, as in pg://user:password@db";
        assert_eq!(file(program).unwrap(), program);
    }

    #[test]
    fn a_file_loses_its_tokens_and_no_other_byte() {
        let clean = file(b"caf\xe9\r\nuse ghp_0123456789abcdefghijklmnop\r\n").unwrap();
        assert_eq!(clean, b"caf\xe9\r\nuse left-out-by-clawk\r\n");
        assert!(file(b"-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n").is_err());
    }
}
