use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn parse(text: &str) -> Result<Dockerfile, String> {
    Dockerfile::parse("Dockerfile".as_ref(), text).map_err(|error| error.to_string())
}

fn expand(text: &str) -> Result<String, String> {
    let lookup = |name: &str| match name {
        "V" => Some("v1.2.3".into()),
        "EMPTY" => Some(String::new()),
        _ => None,
    };
    Expander { escape: '\\', lookup: &lookup }.word(text)
}

#[test]
fn lines_are_joined_across_comments_and_blank_lines() {
    let file =
        parse("arg A\nfrom --platform=$P x AS One\nRUN --mount=a=\"b c\" a \\ \n # no\n\n  b\n")
            .unwrap();
    let stage = &file.stages[0];
    assert_eq!(
        (file.arguments.len(), &*stage.from.text, stage.name.as_deref()),
        (1, "x", Some("one"))
    );
    let run = &stage.instructions[0];
    assert_eq!((run.line, &*run.text), (3, "a   b"));
    assert_eq!(run.flags, [("mount".into(), "a=\"b c\"".into())]);
    assert_eq!(
        parse("# escape=`\nFROM x\nRUN a\\ `\nb").unwrap().stages[0].instructions[0].text,
        "a\\ b"
    );
}

#[test]
fn heredocs_can_be_anywhere_in_a_line() {
    let file =
        parse("FROM x\nRUN cat <<-'A' >a && cat <<B '<<C' $((1 << 2))\n\t# a\n\tA\n\nB\nUSER u")
            .unwrap();
    let [run, user] = &file.stages[0].instructions[..] else { panic!() };
    let found: Vec<_> =
        run.heredocs.iter().map(|it| (&*it.name, it.expands, &*it.content)).collect();
    assert_eq!(found, [("A", false, "# a\n"), ("B", true, "\n")]);
    assert_eq!(user.line, 7);
}

#[test]
fn a_mistake_names_its_line_and_its_fix() {
    for (text, expected) in [
        ("", "Dockerfile:1: it has no FROM"),
        ("RUN a", "Dockerfile:1: only ARG"),
        ("FROM a b", "write `FROM IMAGE`"),
        ("FROM a\nCOPPY a b", "did you mean `copy`"),
        (
            "FROM a\nRUN a\n && b",
            "Dockerfile:3: `&&` is not an instruction, or the line above lacks",
        ),
        ("FROM a\nRUN <<EOF\na\n EOF", "Dockerfile:2: no line holds just EOF"),
        ("FROM a\nRUN caf\u{fffd}", "save the file as UTF-8"),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn words_expand_as_in_a_shell() {
    for (word, expected) in [
        (r#"$V-${V}'$V'"$V \$V \a"\ $"#, r"v1.2.3-v1.2.3$Vv1.2.3 $V \a $"),
        ("${NO:-${V}}${EMPTY-x}${EMPTY:-y}${V:+z}${NO+w}", "v1.2.3yz"),
        ("${V#v} ${V##*.} ${V%.*} ${V%%.*} ${V/./-} ${V//./}", "1.2.3 3 v1.2 v1 v1-2.3 v123"),
    ] {
        assert_eq!(expand(word).unwrap(), expected);
    }
    assert_eq!(expand("${NO:?give it}").unwrap_err(), "NO is not set: give it");
    assert!(expand(&"${A:-".repeat(100)).unwrap_err().contains("nest"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_word_that_a_shell_would_quote_comes_back(text in "[ -~é]{1,20}") {
        let quoted = shlex::try_quote(&text).unwrap();
        prop_assert_eq!(lines::split_words(&quoted, '\\').len(), 1);
        prop_assert_eq!(expand(&quoted).unwrap().replace("\\`", "`"), text.replace("\\`", "`"));
    }
}
