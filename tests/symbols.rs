//! `runner symbolize`, checked against each toolchain's own tools.

mod go;
mod native;
mod packaging;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::{Folder, Outcome, has_root};

/// Runs another program in the folder, and gives what it printed.
#[track_caller]
fn tool(folder: &Folder, words: &[&str]) -> String {
    Outcome::of(Command::new(words[0]).args(&words[1..]).current_dir(folder.path(""))).exits(0).stdout
}

/// Gives `command` one address a line, and returns what it printed.
#[track_caller]
fn ask(folder: &Folder, command: &mut Command, addresses: &[u64]) -> String {
    folder.write("addresses", addresses.iter().map(|address| format!("{address:#x}\n")).collect::<String>());
    Outcome::of(command.current_dir(folder.path("")).stdin(File::open(folder.path("addresses")).unwrap()))
        .exits(0)
        .stdout
}

#[track_caller]
fn symbolize(folder: &Folder, binary: &str, addresses: &[u64]) -> Vec<Value> {
    let answers = json_lines(&ask(folder, &mut folder.command(&["symbolize", "--json", binary]), addresses));
    assert_eq!(answers.len(), addresses.len());
    answers
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// An answer's frames, innermost first.
fn frames(answer: &Value) -> Vec<&Value> {
    [answer].into_iter().chain(answer["inlined"].as_array().unwrap()).collect()
}

/// The address and size of each function, by `nm`.
fn functions(folder: &Folder, binary: &str) -> BTreeMap<String, (u64, u64)> {
    let hex = |digits| u64::from_str_radix(digits, 16).unwrap();
    let listing = tool(folder, &["nm", "--print-size", "--defined-only", binary]);
    let function = |line| match str::splitn(line, 4, ' ').collect::<Vec<_>>()[..] {
        [address, size, "t" | "T" | "W", name] => Some((name.to_owned(), (hex(address), hex(size)))),
        [address, "t" | "T" | "W", name] => Some((name.to_owned(), (hex(address), 0))),
        _ => None,
    };
    listing.lines().filter_map(function).collect()
}

#[test]
fn it_answers_each_line_of_input_before_it_waits_for_the_next() {
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]);
    let (work, _) = functions(&folder, "calls")["work"];
    let mut child =
        folder.command(&["symbolize", "calls"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, mut output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    for (question, answer) in
        [(format!("{work:x}"), format!("{work:#x} work")), ("0X1".into(), "0x1 ?? (outside any function)".into())]
    {
        writeln!(input, "{question}").unwrap();
        assert_eq!(output.next().unwrap().unwrap(), answer);
    }
    folder.write("calls", "");
    writeln!(input, "{work:x}").unwrap();
    assert!(output.next().unwrap().unwrap().ends_with("?? (calls has changed since it was opened)"));
    drop(input);
    assert!(child.wait().unwrap().success());
}

#[test]
fn bad_input_is_an_error_that_says_what_is_wrong() {
    let folder = Folder::new();
    folder.compile("calls.c", "calls", &[]).write("script", "#!/bin/sh\n").write("empty", "");
    let whole = std::fs::read(folder.path("calls")).unwrap();
    folder.write("half", &whole[..whole.len() / 2]);
    tool(&folder, &["mkfifo", "pipe"]);
    for (args, message) in [
        ("", "there is no binary to look in"),
        ("absent 1", "cannot read absent"),
        ("script 1", "it is a script"),
        ("empty 1", "empty is not a 64-bit ELF"),
        ("pipe 1", "pipe is not a 64-bit ELF"),
        ("half 1", "half is truncated or corrupt"),
        ("calls 1 main", "`main` is not an address"),
        ("calls 10000000000000000", "is not an address"),
        ("--kernel calls", "`calls` is not an address"),
        ("--kernel --vdso 1", "cannot be used with"),
    ] {
        let outcome = Outcome::of(folder.command(&["symbolize"]).args(args.split_whitespace())).exits(2).says(message);
        assert_eq!(outcome.stdout, "", "{args}");
    }
}

#[test]
fn kernel_addresses_are_named_or_said_to_be_hidden() {
    let folder = Folder::new();
    let table = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let line = table.lines().find(|line| line.ends_with(" T vfs_read")).unwrap();
    let inside = format!("{:#x}", u64::from_str_radix(&line[..16], 16).unwrap() + 8);
    let command = folder.command(&["symbolize", "--kernel", "--json", &inside]);
    if has_root() {
        let expected = json!({"address": inside, "function": "vfs_read", "file": null, "line": null, "inlined": []});
        assert_eq!(folder.runner(&["symbolize", "--kernel", "--json", &inside]).exits(0).json(), expected);
        folder
            .runner(&["symbolize", "--kernel", "1000", "fffffffffffffff0"])
            .exits(0)
            .prints("0x1000 ?? (outside")
            .prints("f0 ?? (outside");
    }
    let setting =
        |name| std::fs::read_to_string(format!("/proc/sys/kernel/{name}")).unwrap().trim().parse::<i32>().unwrap();
    let outcome = folder.unprivileged(&command).exits(0);
    if setting("kptr_restrict") > 0 || setting("perf_event_paranoid") > 1 {
        outcome.prints("hidden by kptr_restrict").says("run `sudo ");
    } else {
        outcome.prints("vfs_read");
    }
}

#[test]
fn files_that_would_give_wrong_lines_are_refused_or_give_none() {
    let folder = Folder::new();
    folder
        .compile("trap.c", "trap.o", &["-g", "-c"])
        .runner(&["symbolize", "trap.o", "0"])
        .exits(2)
        .says("object file");
    folder.compile("calls.c", "split", &["-g", "-gsplit-dwarf"]);
    tool(&folder, &["sh", "-c", "rm *.dwo"]);
    let listed = Outcome::of(std::process::Command::new("nm").arg(folder.path("split"))).stdout;
    let address = listed.lines().find_map(|line| line.strip_suffix(" T work")).unwrap();
    let answer =
        folder.runner(&["symbolize", "split", address, "--json"]).exits(0).says(".dwo, which is missing").json();
    assert!(answer["function"] == "work" && answer["line"].is_null(), "{answer}");
}
