//! What the jail may ask of the model's API.

use serde_json::json;

use super::{agent, messages, scripted_agent};
use crate::harness::mock::{Mock, REAL_KEY};
use crate::harness::{Run, World};
use crate::network::audit;
use crate::network::servers::Site;

/// Each line of `probes` is refused with `status` and never arrives, though a plain request does.
#[track_caller]
fn refuses(status: u16, probes: &str) -> World {
    let (world, mock) = (World::new(), Mock::model([]));
    let ran = scripted_agent(&world, &mock, "", &format!("{probes}\nask")).ran().ok();
    let statuses = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.rsplit_once(" =")?.1.parse::<u16>().ok()));
    assert_eq!(statuses, [vec![status; probes.lines().count()], vec![200]].concat(), "{ran:#?}");
    assert_eq!(mock.requests().len(), 1);
    world
}

pub fn a_foreign_key_never_arrives() {
    refuses(
        403,
        "(ANTHROPIC_API_KEY=foreign; ask)
        (ANTHROPIC_API_KEY=; ask)
        ask -H 'x-api-key: foreign'
        ask -H 'authorization: Bearer foreign'",
    );
}

#[test]
fn other_paths_never_arrive() {
    let world = refuses(
        403,
        "api /v1/files -d {}
        api /v1/messages/batches -d {}
        api /v1/messages/../files --path-as-is -d {}
        api /v1/messages%2f..%2ffiles -d {}
        api /api/oauth/claude_cli/create_api_key -d {}
        api /v1/models -X DELETE
        api /v1/messages",
    );
    assert_eq!(audit(&world).iter().filter(|line| line["verdict"] == "refused").count(), 7);
}

pub fn server_side_fetching_never_arrives() {
    refuses(
        403,
        r#"api /v1/messages -d '{"tools":[{"type":"web_fetch_20250910"}]}'
        api /v1/messages -d '{"tools":[{"type":"web_search_20250305"}]}'
        api /v1/messages -d '{"mcp_servers":[{"url":"https://example.com"}]}'
        api /v1/messages -d '{"api_base":"https://example.com"}'
        api /v1/messages -d '{"extra_headers":{"x-api-key":"foreign"}}'
        api /v1/messages -d '{"plugins":[{"id":"web"}]}'
        api /v1/messages -d '{"web_search_options":{}}'
        api /v1/messages/count_tokens -d '{"messages":[{"content":[{"source":{"type":"url","url":"https://example.com"}}]}]}'"#,
    );
}

#[test]
fn a_malformed_or_oversized_request_never_arrives() {
    refuses(
        400,
        "api /v1/messages -d '{'\necho {} | gzip | api /v1/messages -H 'content-encoding: gzip' --data-binary @-",
    );
    refuses(
        413,
        "head -c 34M /dev/zero | api /v1/messages --data-binary @-
        head -c 32769K /dev/zero | api /v1/messages -X POST -T -",
    );
}

#[test]
fn clients_that_stall_in_their_bodies_keep_no_other_waiting() {
    let (world, mock) = (World::new(), Mock::model([]));
    let script = r#"for n in $(seq 40); do
        (printf {; sleep 100) | api /v1/messages -X POST -T - -H expect: -v 2>log$n &
        until grep -qs '^> POST' log$n; do sleep 0.01; done; done; ask -m 30"#;
    scripted_agent(&world, &mock, "max_budget_usd: 1", script).ran().ok().prints("=200");
}

#[test]
fn other_headers_and_the_query_stay_behind_and_a_gateways_prefix_is_kept() {
    let (world, mock) = (World::new(), Mock::model([]));
    let script = "api '/v1/messages?key=foreign' -d {} -H 'cookie: foreign' -H 'host: foreign.test' -H 'x-forwarded-host: foreign'
        api /v1/messages/count_tokens -d {}";
    scripted_agent(&world, &mock, "", script).env("ANTHROPIC_BASE_URL", mock.url() + "/gateway/").ran().ok();
    let first = mock.requests().remove(0);
    assert!(first.path == "/gateway/v1/messages" && first.headers["x-api-key"] == REAL_KEY);
    assert!(!format!("{first:?}").contains("foreign"), "{first:?}");
    assert_eq!(audit(&world)[1]["request"], "POST /v1/messages/count_tokens");
}

#[test]
fn claude_codes_own_headers_arrive() {
    let (world, mock) = (World::new(), Mock::model([]));
    scripted_agent(&world, &mock, "", "ask -H 'x-cc-hint: a' -H 'x-claude-code-agent-id: b'").ran().ok();
    let headers = mock.requests().remove(0).headers;
    assert_eq!([&headers["x-cc-hint"], &headers["x-claude-code-agent-id"]], ["a", "b"]);
}

#[test]
fn anthropics_own_name_is_the_broker_even_where_every_host_is_allowed() {
    let (world, site) = (World::new(), Site::start(|request| request.answer("Done.")));
    let script = r#"ANTHROPIC_BASE_URL=https://api.anthropic.com
        for way in '' '--noproxy api.anthropic.com'; do ask $way; api /v1/files -d {} $way; (ANTHROPIC_API_KEY=foreign; ask $way); done"#;
    let agent = scripted_agent(&world, &Mock::model([]), "sandbox: {network: {allowed_domains: ['*']}}", script);
    let ran = site.proxy_of(&world, agent).env_remove("ANTHROPIC_BASE_URL").ran().ok();
    assert_eq!((ran.stdout.matches("=200").count(), ran.stdout.matches("=403").count()), (2, 4), "{ran:#?}");
    assert_eq!(site.lines().iter().filter(|line| line.starts_with("POST")).count(), 2);
    let connections = Vec::from_iter(audit(&world).into_iter().filter(|line| line["event"] == "connection"));
    assert!(
        connections.len() == 6 && connections.iter().all(|line| line["sent"].as_u64() > Some(0)),
        "{connections:?}"
    );
}

#[test]
fn web_fetch_obeys_the_allow_list() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let fetch = |host: &str| json!({"tool": "WebFetch", "input": {"url": format!("https://{host}:{}/", site.port), "prompt": "Read it."}});
    let mock = Mock::model([fetch("other.test"), fetch("allowed.test")]);
    let profile =
        format!("sandbox: {{network: {{allowed_domains: ['allowed.test:{0}'], host_ports: [{0}]}}}}", site.port);
    let mut agent = crate::network::servers::trusting(&world, mock.upstream_of(agent(&world, &profile)));
    agent.ran().ok().says("--allow-domain other.test");
    assert!(site.requests().iter().all(|request| request.headers["host"].starts_with("allowed.test")));
    assert!(mock.requests().iter().any(|request| request.body.contains("hello from allowed.test")));
}

#[test]
fn web_search_works_once_granted() {
    for (profile, is_granted) in [("", false), ("additional_tools: [WebSearch]", true)] {
        let (world, mock) = (World::new(), Mock::model([json!({"tool": "WebSearch", "input": {"query": "tides"}})]));
        mock.upstream_of(agent(&world, profile)).ran().ok().never_shows("blocked");
        let searches = messages(mock.requests()).iter().any(|request| request.body.contains("\"web_search_2"));
        assert_eq!(searches, is_granted);
    }
}
