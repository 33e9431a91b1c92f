//! The events of libyaml's parser, with their positions, which serde does not hand on.
//!
//! Parsers of YAML 1.2 refuse files that libyaml takes, such as a list in brackets whose next line is not indented.
//! `libyaml-safer` panics on some, such as one that ends in a block of text with no line break.

use std::ffi::CStr;
use std::mem::MaybeUninit;

use libyaml_rs as sys;

/// A line and a column in characters, both from 1.
pub type Position = (usize, usize);

pub struct Event {
    pub kind: EventKind,
    pub anchor: Option<String>,
    /// The tag in full: `!!null` is `tag:yaml.org,2002:null`.
    pub tag: Option<String>,
    pub position: Position,
}

pub enum EventKind {
    Scalar { text: String, is_plain: bool },
    Alias(String),
    ListStart,
    MapStart,
    End,
}

/// The events of all documents. They end early at a collection that is nested more than `deepest`, since the parser
/// takes quadratic time in the depth. An error is libyaml's message.
pub fn events(text: &str, deepest: usize) -> Result<Vec<Event>, (String, Position)> {
    let (mut parser, mut event) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (parser, event): (*mut sys::yaml_parser_t, *mut sys::yaml_event_t) = (parser.as_mut_ptr(), event.as_mut_ptr());
    let position = |mark: sys::yaml_mark_t| (mark.line as usize + 1, mark.column as usize + 1);
    let (mut events, mut depth) = (Vec::new(), 0);
    // SAFETY: the parser is initialized first and deleted last, and neither it nor `text` moves in between. An event is
    // read only after a successful parse, through the member that its type names, and is copied before it is deleted.
    // Each string is null or ends in NUL, and a scalar has its length.
    unsafe {
        let string = |at: *const u8| (!at.is_null()).then(|| CStr::from_ptr(at.cast()).to_string_lossy().into_owned());
        assert!(sys::yaml_parser_initialize(parser).ok, "it fails only if an allocation does");
        sys::yaml_parser_set_encoding(parser, sys::YAML_UTF8_ENCODING);
        sys::yaml_parser_set_input_string(parser, text.as_ptr(), text.len() as u64);
        let result = loop {
            if !sys::yaml_parser_parse(parser, event).ok {
                let failed = &*parser;
                // For a character that YAML forbids, it gives an offset in place of a mark.
                let before = text.get(..failed.problem_offset as usize).filter(|before| !before.is_empty());
                let last_line = before.and_then(|before| before.split('\n').enumerate().last());
                let at =
                    last_line.map_or(position(failed.problem_mark), |(at, line)| (at + 1, line.chars().count() + 1));
                break Err((string(failed.problem.cast()).unwrap_or_default(), at));
            }
            let (kind, data, position) = ((*event).type_, (*event).data, position((*event).start_mark));
            let mut push = |kind, anchor, tag| events.push(Event { kind, anchor, tag, position });
            match kind {
                sys::YAML_SCALAR_EVENT => {
                    let bytes = std::slice::from_raw_parts(data.scalar.value, data.scalar.length as usize);
                    let is_plain = data.scalar.style == sys::YAML_PLAIN_SCALAR_STYLE;
                    let scalar = EventKind::Scalar { text: String::from_utf8_lossy(bytes).into_owned(), is_plain };
                    push(scalar, string(data.scalar.anchor), string(data.scalar.tag));
                }
                sys::YAML_ALIAS_EVENT => {
                    push(EventKind::Alias(string(data.alias.anchor).unwrap_or_default()), None, None)
                }
                sys::YAML_SEQUENCE_START_EVENT => {
                    depth += 1;
                    push(EventKind::ListStart, string(data.sequence_start.anchor), string(data.sequence_start.tag));
                }
                sys::YAML_MAPPING_START_EVENT => {
                    depth += 1;
                    push(EventKind::MapStart, string(data.mapping_start.anchor), string(data.mapping_start.tag));
                }
                sys::YAML_SEQUENCE_END_EVENT | sys::YAML_MAPPING_END_EVENT => {
                    depth -= 1;
                    push(EventKind::End, None, None);
                }
                _ => {}
            }
            sys::yaml_event_delete(event);
            if kind == sys::YAML_STREAM_END_EVENT || depth > deepest {
                break Ok(events);
            }
        };
        sys::yaml_parser_delete(parser);
        result
    }
}
