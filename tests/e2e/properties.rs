//! The invariants, on seeded inputs: well-formed samples with pieces cut out, spliced in and changed.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::invariants;
use crate::harness::repo;

/// The samples are the files in fuzz/seeds/NAME.
fn check(name: &str, cases: u32, invariant: fn(&[u8])) {
    let mut files = Vec::from_iter(repo("fuzz/seeds").join(name).read_dir().unwrap().map(|file| file.unwrap().path()));
    files.sort();
    let samples = Vec::from_iter(files.iter().map(|file| std::fs::read(file).unwrap()));
    samples.iter().for_each(|sample| invariant(sample));
    let pieces = Vec::from_iter(samples.iter().flat_map(|sample| sample.chunks(3)).map(<[u8]>::to_vec));
    // An edit that keeps the length leaves the rest of a binary format in place.
    let edit = (any::<Index>(), proptest::option::of(0..4usize), prop_oneof![vec(any::<u8>(), 0..3), select(pieces)]);
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&(select(samples), vec(edit, 0..4)), |(mut bytes, edits)| {
        for (at, length, piece) in edits {
            let at = at.index(bytes.len() + 1);
            bytes.splice(at..bytes.len().min(at + length.unwrap_or(piece.len())), piece);
        }
        invariant(&bytes);
        Ok(())
    });
    outcome.unwrap();
}

macro_rules! properties {
    ($cases:literal: $($name:ident),*) => {$(
        #[test]
        fn $name() {
            check(stringify!($name), $cases, invariants::$name);
        }
    )*};
}

properties!(2000: hosts, connect, socks, dns, greeting, api_request, openai_request, event_stream, yaml, patch);
properties!(400: environment_file, envrc, settings_file, secret_text);
// Each of these cases runs git.
properties!(200: git_config, git_index, git_refs, git_reftable, git_object);
