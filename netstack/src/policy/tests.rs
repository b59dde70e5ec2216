use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

/// Rules separated by spaces, where `!` marks a deny.
fn layer(rules: &str) -> Layer {
    let mut layer = Layer::default();
    for rule in rules.split_whitespace() {
        match rule.strip_prefix('!') {
            Some(rule) => layer.deny(rule.parse().unwrap()),
            None => layer.allow(rule.parse().unwrap()),
        };
    }
    layer
}

fn judge(policy: &Policy, host: &str, port: u16) -> Verdict {
    match host.parse() {
        Ok(address) => policy.judge_address(address, Some(port)),
        Err(_) => policy.judge_name(&Name::new(host).unwrap(), Some(port)),
    }
}

fn allows(layers: &[&str], host: &str, port: u16) -> bool {
    let policy = Policy::new(layers.iter().map(|rules| layer(rules)));
    matches!(judge(&policy, host, port), Verdict::Allow(_))
}

#[test]
fn bounds_only_take_away() {
    let mut rules = layer("*.a.test !x.a.test b.test:443 10.0.0.0/8 !10.9.0.0/16");
    rules.allow("c.test GET /**".parse().unwrap());
    let policy = Policy::new([rules])
        .dns_open(true)
        .within(layer("y.a.test y.x.a.test b.test 10.1.0.0/16 11.0.0.1"));
    for (host, port) in [("y.a.test", 1), ("b.test", 443), ("10.1.0.1", 1)] {
        assert!(policy.allows(host, port), "{host}");
    }
    for host in ["z.a.test", "y.x.a.test", "b.test", "c.test", "10.2.0.1", "11.0.0.1"] {
        assert!(!policy.allows(host, 80), "{host}");
    }
    // A name that resolves into a blocked range stays closed.
    assert!(matches!(judge(&policy, "10.9.0.1", 80), Verdict::Deny(_)));
    for name in ["z.a.test", "c.test", "other.test"] {
        assert!(policy.judge_lookup(&Name::new(name).unwrap()).is_err(), "{name}");
    }
}

#[test]
fn a_rule_is_understood_in_the_forms_that_people_type() {
    for (typed, canonical) in [
        (" Example.TEST. ", "example.test"),
        ("*.Example.test:443", "*.example.test:443"),
        ("https://example.test/", "example.test"),
        ("postgres://db.test:5432", "db.test:5432"),
        ("http://10.1.2.3:8080/", "10.1.2.3:8080"),
        ("Bücher.test", "xn--bcher-kva.test"),
        ("ip  10.0.0.0/8", "10.0.0.0/8"),
        ("10.1.2.3/32:80", "10.1.2.3:80"),
        ("0.0.0.0/0", "0.0.0.0/0"),
        ("10.1.2.3.nip.test", "10.1.2.3.nip.test"),
    ] {
        assert_eq!(typed.parse::<Rule>().unwrap().to_string(), canonical);
    }
}

#[test]
fn a_veto_denies_but_never_allows() {
    let veto = Layer::veto(Policy::new([layer("!a.test ok.a.test b.test !10.0.0.0/8")]));
    let policy = Policy::new([layer("*.a.test 10.1.1.1"), veto]);
    assert!(matches!(judge(&policy, "x.a.test", 80), Verdict::Deny(_)));
    assert!(matches!(judge(&policy, "10.1.1.1", 80), Verdict::Deny(_)));
    assert!(matches!(judge(&policy, "ok.a.test", 80), Verdict::Allow(_)));
    assert_eq!(judge(&policy, "b.test", 80), Verdict::Unlisted);
}

#[test]
fn a_bad_rule_is_refused_with_its_cause() {
    for (typed, advice) in [
        ("", "cannot be empty"),
        (".example.test", "start with a dot"),
        ("https://example.test/me/repo", "write example.test"),
        ("git@example.test", "write example.test"),
        ("example.test:0", "1 to 65535"),
        ("example.test:https", "1 to 65535"),
        ("*", "as in *.example.com"),
        ("api-*.example.test", "as in *.example.com"),
        ("a.test,b.test", "cannot hold ','"),
        ("10.1.2.3/8", "write 10.0.0.0/8"),
        ("10.0.0.0/33", "0 to 32"),
        ("10.1.2", "not an address"),
        ("0x7f000001", "not an address"),
        ("ip example.test", "takes an address"),
        ("fd00::/8", "no IPv6"),
        ("http://[fd00::1]:80", "no IPv6"),
    ] {
        let message = typed.parse::<Rule>().unwrap_err().to_string();
        assert!(message.contains(advice), "{message}");
    }
}

#[test]
fn an_allow_is_exact_and_a_wildcard_leaves_out_the_apex() {
    assert!(allows(&["a.test"], "a.test", 80));
    assert!(!allows(&["a.test"], "x.a.test", 80));
    assert!(allows(&["*.a.test"], "y.x.a.test", 80));
    assert!(!allows(&["*.a.test"], "a.test", 80));
    assert!(!allows(&["*.a.test"], "xa.test", 80));
}

#[test]
fn within_a_layer_the_most_specific_rule_decides_and_deny_wins_a_tie() {
    assert!(!allows(&["*.test !a.test"], "x.a.test", 80));
    assert!(allows(&["x.a.test !a.test"], "x.a.test", 80));
    assert!(!allows(&["*.a.test !a.test"], "x.a.test", 80));
    assert!(!allows(&["!a.test a.test"], "a.test", 80));
    assert!(allows(&["a.test:443 !a.test"], "a.test", 443));
    assert!(!allows(&["a.test !a.test:25"], "a.test", 25));
    assert!(allows(&["10.1.0.0/16 !10.0.0.0/8"], "10.1.2.3", 80));
    assert!(!allows(&["10.0.0.0/8:80 !10.1.0.0/16"], "10.1.2.3", 80));
}

#[test]
fn the_highest_layer_with_an_opinion_decides() {
    assert!(allows(&["!x.a.test", "*.test"], "x.a.test", 80));
    assert!(!allows(&["x.a.test:80", "!a.test"], "x.a.test", 80));
    assert!(allows(&["a.test", "!b.test !a.test:25"], "a.test", 80));
}

#[test]
fn a_broad_range_leaves_out_link_local_addresses() {
    assert!(!allows(&["0.0.0.0/0"], "169.254.1.1", 80));
    assert!(allows(&["169.254.1.1"], "169.254.1.1", 80));
}

#[test]
fn a_name_is_looked_up_only_while_some_port_is_open() {
    let name = Name::new("a.test").unwrap();
    assert_eq!(Policy::new([layer("a.test:80")]).judge_lookup(&name), Ok(()));
    let blocked = Policy::new([layer("a.test:80"), layer("!a.test")]).dns_open(true);
    assert_eq!(blocked.judge_lookup(&name), Err(Some("a.test".parse().unwrap())));
}

#[test]
fn blocklists_are_read_in_all_three_syntaxes() {
    let list = "\u{feff}[Adblock Plus 2.0]\n! comment\n# comment\n\n\
        127.0.0.1 localhost localhost.localdomain\n0.0.0.0 0.0.0.0\n\
        0.0.0.0\ta.test B.test # kept.test\r\n:: c.test\n\
        d.test\n*.e.test\n10.9.0.0/16\n\
        ||f.test^\n||g.test^$important\n\
        ||kept.test^$third-party\n||kept.test/ads^\n@@||kept.test^\nkept.test##.ad\nkept.test/\ntest\n";
    let mut blocked = Layer::default();
    let summary = blocked.deny_blocklist(list).unwrap();
    assert_eq!(summary, BlocklistSummary { denied: 8, skipped: 8 });

    let policy = Policy::new([layer("*.test"), blocked]);
    for host in "a.test b.test c.test x.d.test x.e.test f.test g.test 10.9.1.1".split(' ') {
        assert!(matches!(judge(&policy, host, 80), Verdict::Deny(_)), "{host}");
    }
    assert!(matches!(judge(&policy, "kept.test", 80), Verdict::Allow(_)));
}

#[test]
fn an_error_page_is_not_an_empty_blocklist() {
    for text in ["", "<html>\n<h1>404 Not Found</h1>\n</html>"] {
        assert!(Layer::default().deny_blocklist(text).is_err());
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::with_cases(2000) })]

    #[test]
    fn whatever_parses_as_a_rule_prints_as_the_same_rule(
        text in r"(ip |https://|\*\.)?([a-cA_é1.-]{0,8}|10\.[01]\.0\.0(/[0-9]{1,2})?)(:[0-9]{1,5})?[/ @\x1b]?",
    ) {
        match text.parse::<Rule>() {
            Ok(rule) => prop_assert_eq!(rule.to_string().parse(), Ok(rule)),
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }
}

#[test]
fn a_rule_for_what_never_leaves_the_guest_is_void() {
    let is_void = |text: &str| text.parse::<Rule>().unwrap().is_void();
    let void = "localhost:3000 *.localhost a.invalid 127.0.0.0/8 127.0.0.2:1 0.0.0.0 198.19.0.1";
    for text in void.split(' ') {
        assert!(is_void(text), "{text}");
    }
    for text in ["localhost.test", "0.0.0.0/0", "198.18.0.0/15", "host.clawk.internal:3000"] {
        assert!(!is_void(text), "{text}");
    }
}
