//! An agent's settings file, in JSON or TOML, as a tree of values.

use std::path::Path;

use clawk_message::sanitize;
use serde_json::{Map, Value};

pub(super) fn is_settings(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "json" || it == "jsonc" || it == "toml")
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "toml")
}

/// An error quotes nothing of the file, which may hold a credential.
pub(super) fn parse(path: &Path, bytes: &[u8]) -> Result<Value, String> {
    let text = clawk_config::decode(bytes);
    if text.trim().is_empty() {
        return Ok(Map::new().into());
    }
    if is_toml(path) {
        return toml::from_str(&text).map_err(|error| {
            let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
            sanitize(format_args!("{} on line {}", error.message(), before.split('\n').count()))
        });
    }
    jsonc_parser::parse_to_serde_value(&text, &Default::default()).map_err(sanitize)
}

pub(super) fn print(path: &Path, value: &Value) -> Result<String, String> {
    if is_toml(path) {
        toml::to_string(value).map_err(sanitize)
    } else {
        Ok(format!("{value:#}\n"))
    }
}

pub(super) fn get<'a>(value: &'a Value, keys: &[String]) -> Option<&'a Value> {
    keys.iter().try_fold(value, |value, key| value.get(key)).filter(|value| !value.is_null())
}

/// `value`, inside an object for each of `keys`.
pub(super) fn nested(keys: &[String], value: Value) -> Value {
    keys.iter().rev().fold(value, |value, key| Map::from_iter([(key.clone(), value)]).into())
}

/// Objects are united, and any other value of `over` replaces that of `base`.
pub(super) fn merge(base: &mut Value, over: &Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, over) => base.clone_from(over),
    }
}

/// Takes out of `base` what `given` has put there, unless that has been changed since.
pub(super) fn withdraw(base: &mut Value, given: &Value) {
    let (Value::Object(base), Value::Object(given)) = (base, given) else { return };
    base.retain(|key, value| match given.get(key) {
        Some(given) if given == value => false,
        Some(given) => {
            withdraw(value, given);
            value.as_object().is_none_or(|rest| !rest.is_empty())
        }
        None => true,
    });
}

pub(super) fn change_strings(value: &mut Value, change: &impl Fn(&mut String)) {
    match value {
        Value::String(text) => change(text),
        Value::Array(all) => all.iter_mut().for_each(|it| change_strings(it, change)),
        Value::Object(all) => all.values_mut().for_each(|it| change_strings(it, change)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    fn tree(keys: &'static str) -> impl Strategy<Value = Value> {
        let objects = move |inner| {
            prop::collection::btree_map(keys, inner, 1..3)
                .prop_map(|map| Value::Object(map.into_iter().collect()))
        };
        objects(any::<u8>().prop_map(Value::from).prop_recursive(3, 12, 3, objects).boxed())
    }

    #[test]
    fn a_guests_file_cannot_nest_until_the_stack_is_full() {
        assert!(parse("a.json".as_ref(), "[".repeat(200_000).as_bytes()).is_err());
        assert!(
            parse("a.toml".as_ref(), format!("{}b = 1", "a.".repeat(200_000)).as_bytes()).is_err()
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(18),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn withdrawing_what_was_merged_leaves_the_guests_own(own in tree("[ab]"), given in tree("[cd]")) {
            let mut file = json!({ "shared": own });
            let before = file.clone();
            merge(&mut file, &json!({ "shared": given }));
            let mut file = parse("a.toml".as_ref(), print("a.toml".as_ref(), &file).unwrap().as_bytes()).unwrap();
            withdraw(&mut file, &json!({ "shared": given }));
            prop_assert_eq!(file, before);
        }
    }
}
