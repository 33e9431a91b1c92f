//! How a test says that it is skipped. The unit tests and the end-to-end tests both compile this file.

use std::io::Write;

/// Says why the current test is skipped, and returns false. In CI it fails instead.
pub fn skip(why: &str) -> bool {
    assert!(std::env::var_os("CI").is_none(), "this test may not skip in CI, and {why}");
    say_skipped(why);
    false
}

/// Says why the current test is skipped, for a need that CI cannot meet either.
pub fn say_skipped(why: &str) {
    let line = format!("skipping {}: {why}\n", std::thread::current().name().unwrap_or_default());
    // Not `eprintln!`, which the harness hides for a test that passes.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}
