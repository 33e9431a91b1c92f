//! Damaged files give reasons, never panics. For a longer search, set `PROPTEST_CASES` and `PROPTEST_RNG_SEED`.

use std::cell::RefCell;
use std::fs::{self, File};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::{Object, ObjectSection};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::{Scratch, name};
use crate::symbols::{Elf, Image, Kallsyms};

fn seeded() -> TestRunner {
    let usual = Config::default();
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    TestRunner::new(Config { rng_seed, failure_persistence: None, ..usual })
}

/// The headers, and each section that is no code, by its start and as a whole: most of what matters comes first.
fn regions(elf: &Elf) -> Vec<Range<usize>> {
    let file = elf.file().unwrap();
    let header = file.elf_header();
    let table = header.e_shoff.get(file.endian());
    let headers =
        [(0, 64), (64, 56 * file.elf_program_headers().len() as u64), (table, 64 * file.sections().count() as u64)];
    let is_read = |name: &str| {
        ["debug", "sym", "str", "go", "eh_frame", "rela", "version", "data"].iter().any(|it| name.contains(it))
    };
    let sections = file.sections().filter(|it| it.name().is_ok_and(is_read)).filter_map(|it| it.file_range());
    let ranges = sections.flat_map(|(start, size)| [(start, size.min(72)), (start, size)]).chain(headers);
    ranges.filter(|(_, size)| *size > 0).map(|(start, size)| start as usize..(start + size) as usize).collect()
}

fn survives_damage(build: &str, function: &str) {
    let scratch = Scratch::with(build);
    let path = scratch.path("app");
    let (whole, file) = (fs::read(&path).unwrap(), File::options().write(true).open(&path).unwrap());
    let elf = Elf::open(&path, "app").unwrap();
    let regions = regions(&elf);
    let stubs = elf.file().unwrap().section_by_name(".plt.got").map(|stubs| stubs.address());
    let addresses: Vec<u64> =
        Image::new(elf).functions().iter().map(|it| it.address + it.size / 2).chain(stubs).collect();
    assert!(addresses.len() > 10);

    let damaged = RefCell::<Vec<Range<usize>>>::default();
    let patch = prop_oneof![vec(any::<u8>(), 1..9), vec(Just(0xff), 1..9), vec(Just(0), 1..9), vec(any::<u8>(), 2000)];
    let outcome = seeded().run(&vec((any::<Index>(), any::<Index>(), patch), 1..6), |damage| {
        for range in damaged.take() {
            file.write_all_at(&whole[range.clone()], range.start as u64).unwrap();
        }
        for (region, position, patch) in &damage {
            let region = region.get(&regions);
            let start = region.start + position.index(region.len());
            damaged.borrow_mut().push(start..region.end.min(start + patch.len()));
            file.write_all_at(&patch[..patch.len().min(region.end - start)], start as u64).unwrap();
        }
        if let Ok(elf) = Elf::open(&path, "app") {
            let _ = (elf.describe(), elf.interpreter(), elf.function_offset(function));
            let image = Image::new(elf);
            for address in addresses.iter().chain(&[0, u64::MAX]) {
                prop_assert!(!image.resolve(*address).is_ok_and(|frames| frames.is_empty()));
            }
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn damage_to_dwarf_and_symbols() {
    survives_damage("c++ -O2 -g -rdynamic -o app $NATIVE", "text::parse");
}

#[test]
fn damage_to_compressed_dwarf() {
    survives_damage("c++ -O2 -g -gz -o app $NATIVE", "text::parse");
}

#[test]
fn damage_to_gos_table() {
    survives_damage("go build -ldflags='-s -w' -o app $GO", "main.main");
}

#[test]
fn a_file_that_was_cut_short_anywhere_is_refused() {
    // Go's linker puts the section headers first, and others put them last.
    for build in ["c++ -g -o app $NATIVE", "go build -ldflags='-s -w' -o app $GO"] {
        let scratch = Scratch::with(build);
        let file = File::options().write(true).open(scratch.path("app")).unwrap();
        let whole = file.metadata().unwrap().len();
        for size in (0..200).rev().map(|part| whole * part / 200) {
            file.set_len(size).unwrap();
            assert!(Elf::open(&scratch.path("app"), "app").is_err(), "{size} of {whole} bytes");
        }
    }
}

#[test]
fn a_go_table_of_an_unknown_layout_is_named_as_the_reason() {
    let scratch = Scratch::with("go build -ldflags='-s -w' -o app $GO");
    let open = || Elf::open(&scratch.path("app"), "app").unwrap();
    let (table, _) = open().file().unwrap().section_by_name(".gopclntab").unwrap().file_range().unwrap();
    let main = open().function_offset("main.main").unwrap();
    File::options().write(true).open(scratch.path("app")).unwrap().write_all_at(&[0xf2], table).unwrap();
    assert!(name(Image::new(open()).resolve_offset(main)).contains("from a Go that is too new"));
}

#[test]
fn gos_inlined_calls_are_found_where_they_have_moved_to_or_the_table_is_refused() {
    let scratch = Scratch::with("go build -o whole $GO; strip -o app whole");
    let symbol = |names: &str| {
        let address = scratch.run(&format!("nm whole | sed -En 's/ . ({names})$//p'"));
        u64::from_str_radix(address.trim(), 16).unwrap()
    };
    let open = || Elf::open(&scratch.path("app"), "app").unwrap();
    let handle = open().address_of(open().function_offset("main.(*server).Handle").unwrap()).unwrap();
    let names = || Vec::from_iter((handle..handle + 48).map(|address| name(Image::new(open()).resolve(address))));
    let before = names();
    assert!(before.contains(&"main.inner".to_owned()), "{before:?}");

    let module = open().offset_of(symbol("runtime.firstmoduledata")).unwrap() as usize;
    let mut bytes = fs::read(scratch.path("app")).unwrap();
    let words = module + 8 * 38..module + 8 * 50;
    bytes[words.clone()].rotate_right(8 * 5);
    fs::write(scratch.path("app"), &bytes).unwrap();
    assert_eq!(names(), before);

    let elsewhere = symbol("runtime.rodata") + 4;
    bytes[words].chunks_mut(8).for_each(|word| word.copy_from_slice(&elsewhere.to_le_bytes()));
    fs::write(scratch.path("app"), &bytes).unwrap();
    assert!(names()[0].contains("table of inlined calls is corrupt, or from a Go that is too new"), "{:?}", names());
}

#[test]
fn any_text_is_a_kernel_table_or_a_reason() {
    let line = "(ffffffff[0-9a-f]{8}|[0-9a-g ]{0,17}) ?[tTDA]? ?[a-z_\t\\[\\]é]{0,9}\n?";
    let outcome = seeded().run(&(vec(line, 0..4), any::<u32>()), |(lines, low)| {
        let address = 0xffffffff_00000000 | u64::from(low);
        if let Ok(table) = Kallsyms::parse(lines.concat().into()) {
            prop_assert!(table.symbols().map(|symbol| symbol.address).is_sorted());
            let brackets = |(at, next): (u64, Option<u64>)| at <= address && next.is_none_or(|next| address < next);
            prop_assert!(
                table.around(address).map(|(at, next)| (at.address, next.map(|it| it.address))).is_none_or(brackets)
            );
        }
        Ok(())
    });
    outcome.unwrap();
}
