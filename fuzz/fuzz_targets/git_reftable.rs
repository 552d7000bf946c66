#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| brig_fuzz::git_reftable(data));
