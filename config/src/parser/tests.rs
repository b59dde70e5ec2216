use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::parse;
use crate::decode;

const EVERYTHING: &str = r#"clawk 1
// A comment, /* another */ and a café.
sandbox shop (
    includes ( ./api "./my web" ) /* over
    two lines */
    vm (
        provider vz
        cpu 4
        memory 4GiB
        memory_max 8G
        image golang:1.25
        kernel https://example.com/vmlinux # not a comment until here
        idle_timeout 1.5h
        nested
    )
    network (
        use default corp
        allow *.cdn.example.com
        allow db.example.com:5432
        allow ip 10.20.0.0/16
        deny tracker.example.com
        deny source "https://example.com/a?b=c"
        dns open
    )
    tools ( go rust@1.94 )
    packages libpq-dev
    forwards ( 3000 8080:80 auto )
    files ( ~/.netrc 0600 )
    shares ( ~/.aws /aws rw )
    hide ( .env secrets/** )
    private ( ./node_modules/ )
    env (
        URL
        GH = ${ACME_GH:?set it (now)}
        level=${LEVEL-info}
        EDITOR = "vim \"-u\"\t\\"
    )
    secrets ( TOKEN API.github.com *.example.com )
    on create ( "go mod download" )
    on up "a"
    agent (
        instructions "Prefer pnpm."
        memory ./seed.md
        default codex
    )
)
policy corp (
    allow ip 10.30.0.0/16
    source "https://example.com/ads.txt"
    refresh 24h
)
namespace work ( network ( use corp ) env A )
"#;

fn parsed(text: &str) -> Value {
    let fail =
        |diagnostic: super::Diagnostic| panic!("{}", diagnostic.in_full(Path::new("f"), text));
    json!(parse(text).unwrap_or_else(fail).0)
}

fn sandbox(body: &str) -> Value {
    parsed(&format!("sandbox ( {body} )"))["sandbox"].take()
}

fn host(name: &str, fallback: Value, empty_is_unset: bool) -> Value {
    json!({ "host": { "name": name, "fallback": fallback, "empty_is_unset": empty_is_unset } })
}

#[test]
fn every_directive_is_read() {
    let file = parsed(EVERYTHING);
    let expected = json!({
        "name": "shop",
        "includes": ["./api", "./my web"],
        "vm": {
            "provider": "auto", "cpu": 4, "memory_bytes": 4_u64 << 30, "memory_max_bytes": 8_u64 << 30,
            "image": "golang:1.25", "kernel": "https://example.com/vmlinux",
            "idle_timeout_seconds": 5400, "nested": true,
        },
        "network": {
            "use": ["default", "corp"],
            "allow": ["*.cdn.example.com", "db.example.com:5432", "10.20.0.0/16"],
            "deny": ["tracker.example.com"],
            "sources": ["https://example.com/a?b=c"], "refresh": null, "dns_open": true,
        },
        "forwards": [{ "host": 3000, "guest": 3000 }, { "host": 8080, "guest": 80 }],
        "auto_forward": true,
        "tools": [{ "name": "go", "version": null }, { "name": "rust", "version": "1.94" }],
        "packages": ["libpq-dev"],
        "files": [{ "host": "~/.netrc", "guest": null, "mode": 0o600 }],
        "shares": [{ "host": "~/.aws", "guest": "/aws", "read_only": false }],
        "hide": [".env", "secrets/**"],
        "private": ["node_modules"],
        "env": [
            { "name": "URL", "value": host("URL", json!("unset"), false) },
            { "name": "GH", "value": host("ACME_GH", json!({ "required": "set it (now)" }), true) },
            { "name": "level", "value": host("LEVEL", json!({ "default": "info" }), false) },
            { "name": "EDITOR", "value": { "literal": "vim \"-u\"\t\\" } },
        ],
        "secrets": { "TOKEN": ["api.github.com", "*.example.com"] },
        "on_create": ["go mod download"],
        "on_up": ["a"],
        "instructions": [{ "text": "Prefer pnpm." }],
        "memory": [{ "file": "./seed.md" }],
        "default_runner": "codex",
    });
    assert_eq!(file["sandbox"], expected);
    assert_eq!(file["policies"]["corp"]["refresh"]["secs"], 86400);
    assert_eq!(file["namespaces"]["work"]["network"]["use"], json!(["corp"]));
}

#[test]
fn a_block_on_one_line_reads_the_same() {
    for body in [
        "vm (\ncpu 2\nnested\nmemory 1G\n)\nforwards 80\nenv A = b\nincludes ./a",
        "network (\nuse a b\nallow x.test\nuse c\ndeny ip 10.0.0.1\ndns open\n)",
        "files (\n/a 0600\n/b /c 644\n/d /e\n)\nshares (\n/a rw\n/b ro\n)",
        "secrets (\nA a.test b.test\nB_2 localhost\n)\nenv (\nA\nB = c\nD\n)",
        "agent (\ninstructions (\n\"a\"\nb.md\n)\nmemory \"c\"\n)",
    ] {
        assert_eq!(sandbox(&body.replace('\n', " ")), sandbox(body), "{body}");
    }
    assert_eq!(sandbox("files ( /a 0600 /b )"), sandbox("files ( /a /b 0600 )"));
}

#[test]
fn every_encoding_reads_the_same() {
    let windows = EVERYTHING.trim_end().replace('\n', "\r\n").replace("    ", "\t");
    let marked = format!("\u{feff}{windows}");
    let mut variants = vec![EVERYTHING.replace('\n', "\r").into_bytes()];
    variants.push(EVERYTHING.chars().map(|c| u8::try_from(c).unwrap()).collect());
    variants.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
    variants.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
    variants.extend([windows, marked].map(String::into_bytes));
    for bytes in variants {
        assert_eq!(parsed(&decode(&bytes)), parsed(EVERYTHING));
    }
}

#[test]
fn utf_16_without_its_mark_is_named_as_the_cause() {
    for unit in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<u8> = EVERYTHING.encode_utf16().flat_map(unit).collect();
        assert!(parse(&decode(&bytes)).unwrap_err().message.contains("save the file as UTF-8"));
    }
}

#[test]
fn what_has_no_effect_is_accepted_with_a_warning() {
    for body in [
        "skills (\nexample.com/a/b v1.2.3\n~/c\n)",
        "on down \"a\"",
        "on enter ( \"a\" \"b\" )",
        "network ( deny * )",
        "network ( allow ip 2001:db8::/32 )",
    ] {
        let (blocks, warnings) = parse(&format!("sandbox ( {body} )")).unwrap();
        assert_eq!((blocks.sandbox, warnings.len()), (Some(Default::default()), 1), "{body}");
    }
}

#[test]
fn a_runner_reads_the_same_on_one_line_as_on_many() {
    let lines = [
        "npm @scope/agent",
        "command agent --quiet",
        r#"autonomy "--yolo" "MODE=bold""#,
        r#"prompt "-p""#,
        "state ( ~/.agent )",
        "secrets ( KEY api.{region}.test )",
        "allow a.test b.test:8443",
        "set ~/.agent/a.json /ui/bell true",
    ];
    let read = |gap| parse(&format!("runner a ( {} )", lines.join(gap))).unwrap().0.runners;
    let runner = &read("\n")["a"];
    assert_eq!(read(" ")["a"], *runner);
    assert_eq!((&runner.command[1][..], runner.allow.len()), ("--quiet", 2));
    assert_eq!(
        json!(runner.set),
        json!([{ "file": ".agent/a.json", "keys": ["ui", "bell"], "value": true }])
    );
}

#[test]
fn an_error_points_at_its_cause_and_gives_the_fix() {
    // The `^` marks the place, and is not part of the text.
    for (marked, hint) in [
        ("sandbox ( ^netwrok ( ) )", "did you mean `network`?"),
        ("sandbox ( vm ( ^CPUs 2 ) )", "did you mean `cpu`?"),
        ("sandbox ( ^cpu 2 )", "belongs in `vm"),
        ("sandbox ( vm ( cpu 2 ) vm ( ^cpu 2 ) )", "twice"),
        ("sandbox ( vm ( nested ^nested ) )", "twice"),
        ("sandbox ( vm ( cpu ^0 ) )", "from 1 to 64"),
        ("sandbox ( vm ( memory ^4096 ) )", "a unit"),
        ("sandbox ( vm ( memory 8G ^memory_max 4G ) )", "raise"),
        ("sandbox ( vm ( idle_timeout ^59s ) )", "at least 1m"),
        ("sandbox ^( vm ( cpu 2 )", "never closed"),
        ("sandbox ( ) ^)", "closes nothing"),
        ("sandbox ( ^((((( ", "at most 3 deep"),
        ("sandbox ( ) ^sandbox ( )", "twice"),
        ("^vm ( cpu 2 )", "wrap the settings"),
        ("runner ^shell ( command sh )", "other than `shell`"),
        ("runner a ^( npm a )", "add `command PROGRAM`"),
        ("runner a ^( npm a pypi a command a )", "keep one"),
        ("runner a ( command a state ( ^~/../b ) )", "starts with ~/"),
        ("runner a ( command a autonomy ^--mode=auto )", "double quotes"),
        ("runner a ( npm ^--registry command a )", "a package's name"),
        ("clawk ^2", "upgrade clawk"),
        ("policy ^( )", "a name"),
        ("policy ^../a ( )", "a name"),
        ("policy a ( ) policy ^a ( )", "twice"),
        ("policy a ( source ^\"file:///etc/hosts\" )", "URL"),
        ("namespace a ( ^vm ( ) )", "network, files"),
        ("sandbox ( network ( allow a.test ^b.test ) )", "of its own"),
        ("sandbox ( network ( allow ^https://a.test/x ) )", "write a.test"),
        ("sandbox ( network ( use a ^a ) )", "twice"),
        ("sandbox ( forwards ^70000 )", "65535"),
        ("sandbox ( files ( /a /b ^/c ) )", "a new line"),
        ("sandbox ( files ( /a ^04755 ) )", "0600"),
        ("sandbox ( shares ( /a ^rx ) )", "`ro` or `rw`"),
        ("sandbox ( hide ( ^.env, b ) )", "only spaces"),
        ("sandbox ( hide ( ^'*.pem' ) )", "double quotes"),
        ("sandbox ( hide ( ^../a ) )", "inside the repository"),
        ("sandbox ( hide ( ^/*.pem ) )", "quote a pattern"),
        ("sandbox ( private ^/tmp )", "inside the repository"),
        ("sandbox ( env ( ^1A ) )", "no digit first"),
        ("sandbox ( env ( A = ^${B:+c} ) )", "${NAME:-default}"),
        ("sandbox ( env ( A = ^${B ) )", "add `}`"),
        ("sandbox ( secrets ( A ^B ) )", "a host that A"),
        ("sandbox ( secrets ( A ^a.test:443 ) )", "a host's name"),
        ("sandbox ( secrets ( A ^10.0.0.1 ) )", "a host's name"),
        ("sandbox ( on up ( ^make ) )", "double quotes"),
        ("sandbox ( on up ^“make” )", "curly"),
        ("sandbox ( on up \"a^\\d\" )", "unknown escape"),
    ] {
        let diagnostic = parse(&marked.replace('^', "")).unwrap_err();
        assert!(diagnostic.message.contains(hint), "{marked}: {}", diagnostic.message);
        assert_eq!(Some(diagnostic.at), marked.find('^'), "{marked}: {}", diagnostic.message);
    }
}

#[test]
fn an_error_quotes_its_line_as_sanitized_text() {
    let text = "sandbox (\n\ton up \"é\u{1b}[2J\" vn\u{202e} ( )\n)";
    assert_eq!(
        parse(text)
            .unwrap_err()
            .in_full(Path::new("a/clawk.mod"), text)
            .lines()
            .collect::<Vec<_>>()[1..],
        [r#"  |  on up "é\u{1b}[2J" vn\u{202e} ( )"#, "  |                     ^"]
    );
    assert!(parse(text).unwrap_err().headline(Path::new("f"), text).starts_with("f:2:16: "));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 1000, ..Config::default() })]

    #[test]
    fn any_damage_gives_a_result_or_a_printable_error(
        edits in prop::collection::vec((0..EVERYTHING.len(), 0..12_usize, "[\\x00-\\x7f\u{9b}é\u{202e}]{0,3}"), 1..4),
    ) {
        let mut bytes = EVERYTHING.as_bytes().to_vec();
        for (at, len, insert) in edits {
            bytes.splice(at.min(bytes.len())..(at + len).min(bytes.len()), insert.bytes());
        }
        let text = decode(&bytes);
        if let Err(diagnostic) = parse(&text) {
            let shown = diagnostic.in_full(Path::new("f"), &text);
            prop_assert_eq!(shown.matches(|c: char| c.is_control() || c == '\u{202e}').count(), 2);
        }
    }

    #[test]
    fn any_text_survives_quoting(value in "[^\\x00\u{fffd}]{0,40}") {
        let quoted = value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let file = sandbox(&format!("env A = \"{quoted}\""));
        prop_assert_eq!(&file["env"][0]["value"]["literal"], &json!(value));
    }
}

#[test]
fn a_rule_or_a_secret_can_have_methods_and_a_path_and_a_comment_stays_a_comment() {
    let text = r#"namespace n (
    network (
        allow a.test GET,HEAD /v1/** allow b.test /**
        deny a.test DELETE /**
        deny b.test /*/x/*/y
        allow c.test * /**/z /* why */
        allow d.test /** why
        and how */
        allow "e.test POST" deny * /* all */
    )
    secrets (
        A a.test GET /** b.test from "vault a" SEARCH c.test POST
        B a.test /v1/**
    )
)"#;
    let namespace = &json!(parse(text).unwrap().0)["namespaces"]["n"];
    let allow =
        ["a.test GET,HEAD /v1/**", "b.test * /**", "c.test * /**/z", "d.test", "e.test POST /**"];
    assert_eq!(namespace["network"]["allow"], json!(allow));
    assert_eq!(namespace["network"]["deny"], json!(["a.test DELETE /**", "b.test * /*/x/*/y"]));
    let secrets = json!({
        "A": { "hosts": ["a.test GET /**", "b.test"], "from": "vault a" },
        "B": { "hosts": ["a.test * /v1/**"], "from": null },
        "SEARCH": { "hosts": ["c.test POST /**"], "from": null },
    });
    assert_eq!(namespace["secrets"], secrets);

    for (text, word) in [
        ("sandbox ( network ( allow a.test GTE /a ) )", "no HTTP method"),
        ("sandbox ( network ( allow a.test GET, HEAD ) )", "no spaces"),
        ("sandbox ( network ( allow a.test GET HEAD /a ) )", "with commas"),
        ("sandbox ( network ( allow 'a.test GET' ) )", "double quotes"),
        (r#"sandbox ( network ( allow "GET https://a.test/a" ) )"#, "host comes first"),
        ("sandbox ( network ( allow a.test GET v1/** ) )", "start with /"),
        ("sandbox ( network ( allow ip 10.0.0.1 GET ) )", "no address"),
        ("sandbox ( secrets ( A a.test GTE /a ) )", "no HTTP method"),
        (r#"sandbox ( secrets ( A a.test from "x" ) )"#, "only a `namespace`"),
        (r#"runner r ( secrets ( A a.test from "x" ) )"#, "only a `namespace`"),
        ("namespace n ( secrets ( A a.test from gh auth token ) )", "double quotes"),
    ] {
        let message = parse(text).unwrap_err().headline(Path::new("f"), text);
        assert!(message.contains(word), "{text}: {message}");
    }
}
