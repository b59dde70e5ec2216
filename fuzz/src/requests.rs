//! What judges a guest's requests.

use clawk_guard::{Operation, Push};
use clawk_scope::{Scope, readings};

/// The lines are a scope, a method, a target, and headers.
pub(crate) fn scope(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let [scope, method, target, headers @ ..] = &text.lines().collect::<Vec<_>>()[..] else {
        return;
    };
    let headers =
        headers.iter().filter_map(|it| it.split_once(':')).map(|(a, b)| (a, b.as_bytes()));
    let Some(all) = readings(method, target, headers) else { return };
    let path = target.split('?').next().unwrap();
    let advice: Scope = Scope::around(path, &all).to_string().parse().unwrap();
    assert!(all.iter().all(|it| advice.allows(it)));

    let Ok(scope) = scope.parse::<Scope>() else { return };
    assert_eq!(scope.to_string().parse(), Ok(scope.clone()));
    assert!(all.iter().all(|it| !scope.allows(it) || scope.denies(it)));
    // Another parser's idea of the path must be covered too. HTTP allows no other bytes in it.
    let url = url::Url::parse(&format!("http://a.test{target}"));
    if let (true, Ok(url)) = (target.bytes().all(|byte| byte.is_ascii_graphic()), url)
        && let Some(theirs) = readings(method, url.path(), [])
    {
        assert!(!all.iter().all(|it| scope.allows(it)) || scope.allows(&theirs[0]));
        assert!(all.iter().any(|it| scope.denies(it)) || !scope.denies(&theirs[0]));
    }
}

pub(crate) fn push(mut input: &[u8]) {
    let Ok(push) = Push::read(&mut input) else { return };
    let rest = input;
    if push.check(Some(b"symref=HEAD:refs/heads/main"), &mut input, |_| Some(rest.into())).is_ok() {
        assert!(
            push.refs().iter().all(|name| name.starts_with("refs/") && name != "refs/heads/main")
        );
    }
    push.rejection("no");
}

/// What the server gets must be understood in the same way again.
pub(crate) fn graphql(input: &[u8]) {
    let variables = serde_json::json!({ "input": { "repositoryId": "R" }, "id": "I" });
    let body =
        serde_json::json!({ "query": String::from_utf8_lossy(input), "variables": variables });
    let Ok(first) = Operation::of(&body) else { return };
    if let Ok(second) = Operation::of(&first.body) {
        assert_eq!(first.changed, second.changed);
    }
}
