//! Telling credentials from other text, by their names and by their looks.

use url::Url;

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

/// Whether a setting's text has a token, a login in a URL, or a credential after its name.
pub(super) fn has_credential(text: &str) -> bool {
    let is_literal = |value: &str| !value.is_empty() && !value.contains(['$', '*', '{']);
    let words: Vec<_> =
        text.split([' ', '"', '\'', '?', '&']).filter(|it| !it.is_empty()).collect();
    let in_word = |word: &&str| {
        Url::parse(word).is_ok_and(|url| url.password().is_some())
            || word.split_once('=').is_some_and(|(name, value)| {
                (is_credential_name(name) || name == "key") && is_literal(value)
            })
    };
    let in_pair = |pair: &[&str]| {
        let is_flag = pair[0].starts_with("--") && is_credential_name(pair[0]);
        let is_header =
            pair[0].strip_suffix(':').is_some_and(is_credential_name) && pair[1] != "Bearer";
        (is_flag || is_header || pair[0].ends_with("Bearer")) && is_literal(pair[1])
    };
    text.split(|c| !is_token_char(c)).any(is_token)
        || words.iter().any(in_word)
        || words.windows(2).any(in_pair)
}

/// Whether a file of this name is for credentials.
pub(super) fn is_credential_file(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let is_example = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
    let names = [".env", ".netrc", ".npmrc", ".pypirc", "auth.json", "token.json", "secrets.json"];
    names.contains(&name.as_str())
        || (name.starts_with(".env.") && !is_example)
        || [".env", "credentials.json", ".p12", ".pfx"].iter().any(|end| name.ends_with(end))
}

/// A file's contents without the tokens in it, or why none of it may go.
pub(in crate::agents) fn file(bytes: &[u8]) -> Result<Vec<u8>, &'static str> {
    if MAC_PROGRAMS.iter().any(|start| bytes.starts_with(start)) {
        return Err("it is a program for macOS");
    }
    if bytes.contains(&0) {
        return Ok(bytes.into());
    }
    if String::from_utf8_lossy(bytes).lines().any(|line| {
        line.contains("-----BEGIN ")
            && (line.trim_end().ends_with("PRIVATE KEY-----")
                || line.contains("PRIVATE KEY-----\\n"))
    }) {
        return Err("it holds a private key");
    }
    let runs = bytes.chunk_by(|&a, &b| is_token_char(a.into()) == is_token_char(b.into()));
    let keep =
        |run| if str::from_utf8(run).is_ok_and(is_token) { &b"left-out-by-clawk"[..] } else { run };
    Ok(runs.flat_map(keep).copied().collect())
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
    fn a_file_loses_its_tokens_and_no_other_byte() {
        let clean = file(b"caf\xe9\r\nuse ghp_0123456789abcdefghijklmnop\r\n").unwrap();
        assert_eq!(clean, b"caf\xe9\r\nuse left-out-by-clawk\r\n");
        assert!(file(b"-----BEGIN OPENSSH PRIVATE KEY-----\nabc\n").is_err());
    }
}
