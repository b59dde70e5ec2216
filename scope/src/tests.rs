use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn scope(text: &str) -> Scope {
    text.parse().unwrap()
}

fn read(request: &str) -> Vec<Reading> {
    let mut words = request.split(' ');
    let (method, target) = (words.next().unwrap(), words.next().unwrap());
    let headers = words.filter_map(|it| it.split_once(':')).map(|(a, b)| (a, b.as_bytes()));
    readings(method, target, headers).expect(request)
}

fn allows(text: &str, request: &str) -> bool {
    read(request).iter().all(|reading| scope(text).allows(reading))
}

fn denies(text: &str, request: &str) -> bool {
    read(request).iter().any(|reading| scope(text).denies(reading))
}

#[test]
fn a_star_stays_in_its_segment_and_two_cover_any_number() {
    for (pattern, yes, no) in [
        ("/v1/**", "/v1 /v1/ /v1/a/b?c=/d /v1/@a%2fb /%761/a", "/ /v1x /V1/a /a/v1"),
        ("/a/*/c", "/a/b/c /a/b/c/ /a/b%20b/c", "/a/c /a/b/b/c /a//c /a/b%2Fb/c /a/../c"),
        ("/**/*.tgz", "/a.tgz /a/b/c.tgz", "/a.tgz/b /a.tgz%00 /a%3F.tgz /a;.tgz"),
        ("/p/a%2Fb/**", "/p/a%2fb/c /p/a/b", "/p/a"),
        ("/a%2A", "/a*", "/ab"),
        ("/", "/ /?a", "/a"),
    ] {
        for path in yes.split(' ') {
            assert!(allows(pattern, &format!("GET {path}")), "{pattern} {path}");
        }
        for path in no.split(' ') {
            assert!(!allows(pattern, &format!("GET {path}")), "{pattern} {path}");
        }
    }
}

#[test]
fn no_spelling_of_a_path_slips_past() {
    let spellings = "/v1/../admin /v1/%2e%2e/admin /v1/.%2E/admin /v1/%252e%252e/admin \
        /v1/..%2fadmin /v1/..%5cadmin /v1/..;/admin /v1//../admin /v1/a%2fb/../../admin //admin \
        /./admin /admin;a /ADMIN /%61dmin /admin%20 /admin. /admin%00/a /admin%3f/a /admin//";
    for path in spellings.split_whitespace() {
        let request = format!("GET {path}");
        assert!(denies("/admin", &request) && !allows("/v1/**", &request), "{path}");
    }
    assert!(denies("/admin", "GET /v1 X-Original-URL:/admin?a"));
    assert!(!denies("/admin", "GET /v1/admin?/../../admin"));
}

#[test]
fn a_method_that_is_asked_for_in_a_header_or_the_query_counts_too() {
    for request in [
        "delete /a",
        "POST /a X-HTTP-Method-Override:DELETE",
        "POST /a x_http_method:GET,delete",
        "POST /a?b=c&%5Fmethod=DELETE",
        "POST /a?$httpMethod=DELETE",
    ] {
        assert!(denies("DELETE", request) && !allows("GET,POST", request), "{request}");
    }
    assert!(!allows("GET", "POST /a X-Method-Override:GET"));
    assert!(allows("*", "BREW /a"));
}

#[test]
fn a_request_with_no_end_of_readings_has_none() {
    for target in ["*", &format!("/%{}41", "25".repeat(70)), &"/a".repeat(5000)] {
        assert_eq!(readings("GET", target, []), None);
    }
}

#[test]
fn a_mistake_is_named() {
    for (text, word) in [
        ("DELTE /a", "\"DELTE\" is no HTTP method"),
        ("GET, HEAD", "no spaces"),
        ("GET /a /b", "one path"),
        ("GET v1/**", "start with /"),
        ("GET /a?b=c", "query"),
        ("GET /v1**", "between slashes"),
        ("GET /a//b", "//"),
        ("GET /repos/{owner}", "* stands"),
    ] {
        assert!(text.parse::<Scope>().unwrap_err().to_string().contains(word), "{text}");
    }
    assert_eq!(scope("head,get /a/").to_string(), "GET,HEAD /a");
}

#[test]
fn one_scope_is_within_another_only_if_its_methods_and_its_path_are() {
    assert!(scope("GET /a/*/b").is_within(&scope("* /a/**")));
    for (narrow, wide) in [("* /a/**", "GET /**"), ("/a/**", "/**/b"), ("/a/**", "/a/*")] {
        assert!(!scope(narrow).is_within(&scope(wide)), "{narrow}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_suggested_scope_allows_its_request_and_is_safe_to_paste(
        path in "(/(a|b|\\.\\.?|%2[eEf5]|[;*'$` ]){0,3}){1,4}",
    ) {
        let Some(all) = readings("PUT", &path, []) else { return Ok(()) };
        let text = Scope::around(&path, &all).to_string();
        prop_assert!(all.iter().all(|reading| scope(&text).allows(reading)), "{}", text);
        prop_assert!(!text.contains([';', '\'', '$', '`']), "{}", text);
    }
}
