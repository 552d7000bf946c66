use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

fn formatted(text: &str) -> String {
    format(text, false).unwrap()
}

#[test]
fn headings_lists_and_tables_are_tidied_and_prose_keeps_its_lines() {
    assert_eq!(
        formatted("Title\n=====\n\n\n*  one\n*  ~~two~~\n\nshort\nlines *here*\n\n|a|b|\n|-|-:|\n|café|2|"),
        "# Title\n\n- one\n- ~~two~~\n\nshort\nlines _here_\n\n| a    |   b |\n| ---- | --: |\n| café |   2 |\n"
    );
}

#[test]
fn front_matter_is_kept_to_the_byte() {
    for header in ["---\nname:   x  \n\n\nlist:\n    * a\n---\n", "+++\na  =  1\n+++\n", "{\n    \"a\":  1\n}\n"] {
        assert_eq!(formatted(&format!("{header}#   Title")), format!("{header}\n# Title\n"));
        assert_eq!(formatted(header), header);
    }
}

#[test]
fn a_byte_order_mark_and_crlf_are_kept() {
    let result = formatted("\u{feff}---\r\na:  1\r\n---\r\n#   T\r\n* a\r\n");
    assert_eq!(result, "\u{feff}---\r\na:  1\r\n---\r\n\r\n# T\r\n\r\n- a\r\n");
}

#[test]
fn code_html_and_ignored_parts_are_kept() {
    let text = "```py\n\n    x  =  1\n\n```\n\n<div>\n      <b>x</b>\n</div>\n\n<!-- prettier-ignore -->\n*   a\n";
    assert_eq!(formatted(text), text);
}

#[test]
fn what_cannot_be_formatted_safely_is_refused() {
    let refusal = |text: &str, is_mdx| format(text, is_mdx).unwrap_err().to_string();
    assert!(refusal("---\nname: x\n#  T\n", false).contains("no closing `---`"));
    assert!(refusal("\n***\n\n#  T\n\n***\n", false).contains("front matter"));
    assert!(refusal("!!! note\n    Indented.\n", false).contains("MkDocs"));
    assert!(refusal("export const a = `\n    b`\n", true).contains("JavaScript"));
    assert!(refusal(&">".repeat(100_000), false).contains("nests deeper"));
    assert!(refusal(&format!("{0}a{0}", "*".repeat(100_000)), false).contains("nests deeper"));
    let wide = format!("|{}|\n|-|\n{}", "a".repeat(10_000), "|b|\n".repeat(10_000));
    assert!(refusal(&wide, false).contains("aligning its tables"));
    assert_eq!(format("#  Plain\n\n```js\nf({})\n```\n", true).unwrap(), "# Plain\n\n```js\nf({})\n```\n");
}

/// As a third parser renders it.
fn html(text: &str) -> String {
    let mut options = comrak::Options::default();
    options.extension.table = true;
    options.extension.strikethrough = true;
    options.extension.tasklist = true;
    options.extension.footnotes = true;
    options.render.r#unsafe = true;
    let html = comrak::markdown_to_html(text, &options);
    let outside_code = |part: &str| match part.split_once("</pre>") {
        Some((code, rest)) => format!("{code}{}", squeeze(rest)),
        None => squeeze(part),
    };
    html.split("<pre").map(outside_code).collect()
}

#[test]
fn formatting_keeps_the_meaning_and_a_second_pass_changes_nothing() {
    let inline = prop::sample::select(
        &[
            "word",
            "naïve  日本語",
            "*em*",
            "__strong__",
            "***both***",
            "`a  b`",
            "~~gone~~",
            "snake_case_name",
            "2 * 3",
            "[link](<a b> 'title')",
            "![i](x.png)",
            "[ref][r]",
            "<http://example.com>",
            "\\*",
            "&amp;",
            "<b>x</b>",
            "note[^n]",
            "a*b*c",
            "$5",
            "1.",
            "#",
            "x  \ny",
            "x\\\ny",
            "x\ny",
        ][..],
    );
    let shape = prop::sample::select(
        &[
            "@",
            "#   @",
            "@\n===",
            "* @\n* @",
            "+   @\n    + @",
            "3) @\n3) @",
            "1. @\n\n   @\n1. @",
            "- [x] @\n- [ ] @",
            ">@\n> > @",
            "|a|b|\n|:-|-:|\n|`c`|*d*|",
            "~~~sh\n  @\n~~~",
            "    code  here",
            "a\n\n***",
            "<div>\n  @\n</div>",
            "[r]:   http://example.com",
            "[^n]:   @",
        ][..],
    );
    let block =
        (shape, prop::collection::vec(inline, 1..4)).prop_map(|(shape, words)| shape.replace('@', &words.join(" ")));
    let document = prop::collection::vec(block, 1..7).prop_map(|blocks| blocks.join("\n\n\n"));
    let config = Config { cases: 400, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() };
    let refused = std::cell::Cell::new(0);
    let check = |text: String| {
        match format(&text, false) {
            Ok(once) => {
                prop_assert_eq!(&formatted(&once), &once);
                prop_assert_eq!(html(&once), html(&text));
            }
            Err(_) => refused.set(refused.get() + 1),
        }
        Ok(())
    };
    TestRunner::new(config).run(&document, check).unwrap();
    assert!(refused.get() < 40, "{} of 400 were refused", refused.get());
}
