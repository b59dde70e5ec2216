//! GitHub's GraphQL, in which reads and writes have one method and one path.

use clawk_broker::Exchange;
use graphql_parser::query::{Definition, Field, OperationDefinition, Selection, Value as Literal};
use http::header::CONTENT_TYPE;
use serde_json::{Value, json};

use crate::harm::{self, Harm};
use crate::{Guard, Strict};

/// Each with the field of its input that names what it changes. None of them merges or approves.
const MUTATIONS: [(&str, &str); 10] = [
    ("createPullRequest", "repositoryId"),
    ("updatePullRequest", "pullRequestId"),
    ("closePullRequest", "pullRequestId"),
    ("reopenPullRequest", "pullRequestId"),
    ("markPullRequestReadyForReview", "pullRequestId"),
    ("convertPullRequestToDraft", "pullRequestId"),
    ("requestReviews", "pullRequestId"),
    ("requestReviewsByLogin", "pullRequestId"),
    ("addComment", "subjectId"),
    ("updateIssueComment", "id"),
];
const JSON: &str = "application/json";
/// Each costs a request of our own.
const MAX_CHANGES: usize = 8;
const WHOSE: &str = "query($id:ID!){node(id:$id){...on Repository{nameWithOwner}\
    ...on RepositoryNode{repository{nameWithOwner}}}}";

/// A GraphQL request that reads, or changes only pull requests and comments.
#[derive(Debug)]
pub struct Operation {
    /// As the server is to get it.
    pub body: Value,
    /// The ids of the nodes that it changes.
    pub changed: Vec<String>,
}

impl Operation {
    /// Fails with the reason why `body` is anything else.
    pub fn of(body: &Value) -> Result<Self, String> {
        let variables = &body["variables"];
        let query = body["query"].as_str().filter(|_| variables.is_object() || variables.is_null());
        let mut query = query.ok_or("it is not one GraphQL request")?.to_owned();
        let mut changed = Vec::new();
        // No escape can spell a keyword.
        if query.contains("mutation") {
            query = check_document(&query, variables, &mut changed)?;
        }
        let mut own = json!({ "query": query });
        for key in ["variables", "operationName"].into_iter().filter(|&key| !body[key].is_null()) {
            own[key] = body[key].clone();
        }
        Ok(Self { body: own, changed })
    }
}

/// Returns the document as it was understood.
fn check_document(
    text: &str,
    variables: &Value,
    changed: &mut Vec<String>,
) -> Result<String, String> {
    // Parsers differ on where these end.
    if !text.is_ascii() || text.contains(['#', '\\']) || text.contains("\"\"\"") {
        return Err("a mutation must have its texts in variables, and no comment".into());
    }
    let document = graphql_parser::parse_query::<&str>(text).map_err(|_| "it is not GraphQL")?;
    for definition in &document.definitions {
        let Definition::Operation(OperationDefinition::Mutation(mutation)) = definition else {
            continue;
        };
        for selection in &mutation.selection_set.items {
            match selection {
                Selection::Field(field) if changed.len() < MAX_CHANGES => {
                    changed.push(changed_by(field, variables)?);
                }
                _ => return Err(format!("a mutation must be at most {MAX_CHANGES} plain fields")),
            }
        }
    }
    Ok(document.to_string())
}

fn changed_by<'a>(field: &Field<'a, &'a str>, variables: &Value) -> Result<String, String> {
    let name = field.name;
    let (_, key) = MUTATIONS
        .into_iter()
        .find(|(known, _)| *known == name)
        .ok_or_else(|| format!("the mutation {name} is not among those that strict allows"))?;
    let id = match &field.arguments[..] {
        [("input", Literal::Variable(input))] => variables[input][key].as_str(),
        [("input", Literal::Object(input))] => match input.get(key) {
            Some(Literal::Variable(id)) => variables[id].as_str(),
            Some(Literal::String(id)) => Some(id.as_str()),
            _ => None,
        },
        _ => None,
    };
    id.map(String::from).ok_or_else(|| format!("the mutation {name} has no {key}"))
}

pub(crate) fn check(guard: &Guard, strict: &Strict, exchange: &mut Exchange) -> Result<(), Harm> {
    let text = harm::read_json(exchange)?;
    let Operation { body, changed } = Operation::of(&text)?;
    for id in changed {
        let question = json!({ "query": WHOSE, "variables": { "id": id } }).to_string();
        let answer = guard.beside(exchange)(exchange.head.uri.path(), Some((JSON, &question)));
        let answer: Value = serde_json::from_slice(&answer.unwrap_or_default()).unwrap_or_default();
        let node = &answer["data"]["node"];
        let name = node["nameWithOwner"].as_str().or(node["repository"]["nameWithOwner"].as_str());
        let name = name.ok_or("the server did not say which repository it would change")?;
        if !strict.owns_in_api(&exchange.place, name) {
            return Err(format!("it changes {name}, which is not a remote of the workspace").into());
        }
    }
    exchange.head.headers.insert(CONTENT_TYPE, http::HeaderValue::from_static(JSON));
    exchange.replace_body(body.to_string().into());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changed(query: &str) -> Result<Vec<String>, String> {
        let variables = json!({ "input": { "repositoryId": "R" }, "id": "I" });
        Operation::of(&json!({ "query": query, "variables": variables })).map(|it| it.changed)
    }

    #[test]
    fn each_node_that_a_document_changes_is_found() {
        for (query, ids) in [
            ("{viewer{login}} # é", &[][..]),
            (r#"query{search(query:"mutation"){id}}"#, &[]),
            ("mutation M($input:I!){createPullRequest(input:$input){id}}", &["R"]),
            (
                r#"mutation{a:addComment(input:{subjectId:$id}){id} b:addComment(input:{subjectId:"J"}){id}}"#,
                &["I", "J"],
            ),
        ] {
            assert_eq!(changed(query).unwrap(), ids, "{query}");
        }
    }

    #[test]
    fn no_other_mutation_can_be_dressed_up() {
        for query in [
            "mutation{createIssue(input:$input){id}}",
            "mutation{createPullRequest:createIssue(input:$input){id}}",
            "query A{a} mutation B{mergePullRequest(input:$input){id}}",
            "mutation{...F} fragment F on Mutation{createIssue(input:$input){id}}",
            "mutation{...on Mutation{createIssue(input:$input){id}}}",
            "query{a}#\rmutation{createIssue(input:$input){id}}",
            r#"mutation($other:I={repositoryId:"X"}){createPullRequest(input:$other){id}}"#,
            "mutation{createPullRequest(input:$input,input:$other){id}}",
            &format!("mutation{}", "{a".repeat(10_000)),
        ] {
            assert!(changed(query).is_err(), "{query}");
        }
        for body in [json!([{ "query": "{a}" }]), json!({ "query": "{a}", "variables": "{}" })] {
            assert!(Operation::of(&body).is_err(), "{body}");
        }
    }

    #[test]
    fn the_server_gets_only_what_was_judged() {
        let query = r#"mutation{addComment(input:{subjectId:"A",subjectId:"B"}){id}}"#;
        let found = Operation::of(&json!({ "query": query, "id": "stored" })).unwrap();
        let sent = found.body.to_string();
        assert_eq!(sent.matches("subjectId").count(), 1);
        assert!(sent.contains(&found.changed[0]) && !sent.contains("stored"));
    }
}
