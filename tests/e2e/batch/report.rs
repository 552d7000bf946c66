//! The page, as headless Chromium reads it.

use serde_json::json;

use super::{batch, each, suite};
use crate::harness::mock::{Mock, bash, reply};
use crate::harness::{Ran, Run, World, is_root};

/// The page's DOM on stdout, and the browser's console on stderr.
fn browse(world: &World, page: &str) -> Ran {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --enable-logging=stderr --dump-dom";
    let profile = tempfile::tempdir_in(&world.root).unwrap();
    let mut chromium = world.command("chromium");
    chromium.args(flags.split_whitespace()).args(is_root().then_some("--no-sandbox"));
    // Its socket's path must be short.
    chromium.env("TMPDIR", "/tmp").arg(format!("--user-data-dir={}", profile.path().display()));
    chromium.arg(format!("file://{}", world.path(page).display())).ran().ok()
}

fn without_policy(page: &str) -> String {
    page.replace("http-equiv=\"Content-Security-Policy\"", "")
}

#[test]
fn whatever_the_agent_wrote_stays_text() {
    let (world, server) = (suite(&["<i>x"]), Mock::start(|_| reply(404, &[], "")));
    let markup = format!("</pre></p>\"><img src={}/><script>document.title='ran'+1</script>\u{202e}", server.url());
    let script = json!({"agent": [
        {"thinking": markup, "text": markup, "tool": "Bash", "input": {"command": "touch '<img src=x>'; echo '<img src=y>'"}},
        {"tool": "<img src=z>", "input": {"<img src=key>": markup}},
        {"text": markup},
    ]});
    world.write("~/done.yaml", script.to_string());
    world.run(&batch(". --out out --script ../done.yaml")).ok();
    world.run(&["report", "out"]).ok().prints("out/report.html");
    let page = world.read("out/report.html");
    browse(&world, "out/report.html").prints("&lt;img src=x&gt;").never_shows("Content Security Policy");

    // The escaping and the policy each hold alone, and the markup does run with neither.
    let injected = page.replace("</main>", &format!("{markup}</main>"));
    world.write("escaped.html", without_policy(&page));
    let dom = browse(&world, "escaped.html").stdout;
    assert!(["<img", "<script", "<i>", "\u{202e}"].iter().all(|raw| !dom.contains(raw)), "{dom}");
    world.write("policed.html", &injected);
    browse(&world, "policed.html").says("Content Security Policy").never_shows("ran1");
    assert!(server.requests().is_empty());
    world.write("bare.html", without_policy(&injected));
    browse(&world, "bare.html").prints("<title>ran1");
    assert!(!server.requests().is_empty());
}

#[test]
fn filters_and_links_work_without_scripts() {
    let world = suite(&["good"]);
    world.write("typo.yaml", "promt: x\n");
    world.run(&batch(". --out out --repeat 2 --script ../done.yaml")).exits(2);
    let page = world.run(&["report", "out", "--out", "-"]).ok().stdout;
    let user = "<script>
        const shown = (what) => [...document.querySelectorAll(what)].filter((it) => it.checkVisibility()).length;
        const seen = [shown('.run'), shown('.note')];
        document.querySelector('[for=not-passed]').click();
        document.querySelector('.repeats a').click();
        document.title = [...seen, shown('.run'), shown('.note')].join();
    </script>";
    world.write("clicked.html", without_policy(&page) + user);
    browse(&world, "clicked.html").prints("<title>4,0,2,1<");
}

#[test]
fn a_large_batch_keeps_the_ends_of_each_conversation_and_a_run_s_own_page_has_all() {
    let world = suite(&["a"]);
    world.write("~/done.yaml", json!({"agent": [bash("true"), {"text": "Done."}]}).to_string());
    world.run(&batch(". --out out --script ../done.yaml")).ok();
    let run = format!("out/runs/{}", each(&world, "key")[0]);
    let turn =
        |turn| format!("{}\n", json!({"event": "entry", "assistant": format!("Turn {turn}: {}", "word ".repeat(80))}));
    world.write(&format!("{run}/transcript.jsonl"), String::from_iter((1..=500).map(turn)) + "{\"event\":\"ent");
    world.outside(&format!("for n in $(seq 2 200); do cp -R {run} out/runs/copy.$n; done")).ok();
    let page = world.run(&["report", "out", "-o", "-"]).ok().stdout;
    assert_eq!(
        ["Turn 1:", "Turn 250:", "Turn 500:", "left out"].map(|text| page.matches(text).count()),
        [200, 0, 200, 200]
    );
    world.run(&["report", &run, "-o", "-"]).ok().prints("Turn 250:").never_shows("left out");
}

#[test]
fn a_command_s_page_has_its_trail_denials_and_held_changes() {
    let world = suite(&[]);
    world.inside(&["--review"], "echo x > made.txt; curl -s https://upload.example.com; exit 3").exits(3);
    let path = world.run(&["report"]).ok().stdout;
    let page = browse(&world, path.trim());
    page.prints(">exit 3<").prints("<li>made.txt").prints("<code>upload.example.com:443").prints("<b>refused");
    world.run(&["report", "gone"]).exits(1).says("there is no folder gone");
    world.run(&["report", "."]).exits(1).says("holds no batch's runs");
}

#[test]
fn the_page_leads_with_a_grid_and_shows_diffs_failed_checks_and_colours() {
    let world = suite(&[]);
    let check = r"printf '\033[31mFAIL\033[0m <b>'; test $MODE = good";
    world.write(
        "a.yaml",
        json!({"prompt": "go", "additional_tools": ["Bogus"], "checks": [{"name": "mode", "run": check}]}).to_string(),
    );
    world.write("~/done.yaml", json!({"agent": [bash("echo added > new.txt"), {"text": "Done."}]}).to_string());
    ["good", "bad"]
        .iter()
        .for_each(|mode| drop(world.write(&format!("~/{mode}.yaml"), format!("sdk: {{env: {{MODE: {mode}}}}}"))));
    world
        .run(&batch("a.yaml --out out --script ../done.yaml --variant good=../good.yaml --variant bad=../bad.yaml"))
        .exits(3);
    let page = world.run(&["report", "out", "--out", "-"]).ok().stdout;
    assert!(!page.contains("<script") && page.contains("<ins>+added</ins>") && page.contains("the tool `Bogus`"));
    let user = "<script>
        const texts = (what) => [...document.querySelectorAll(what)].map((it) => it.textContent);
        const first = document.querySelector('table');
        const red = getComputedStyle(document.querySelector('.checks .fg')).color;
        document.title = [texts('.grid th'), texts('.grid b'), first.closest('.grid') != null, red, texts('.checks pre')[0]].join('|');
    </script>";
    world.write("seen.html", without_policy(&page) + user);
    browse(&world, "seen.html").prints("<title>Scenario,bad,good,a.yaml|0%,100%|true|rgb(187, 38, 38)|FAIL &lt;b&gt;<");
}
