//! Changes as stream entries. `docs/formats.md` describes them.

use std::time::Duration;

use crate::feed::{Action, Change};
use crate::key::parse_integer;

const VERSION: &[u8] = b"1";
const MAX_HOLD: Duration = Duration::from_secs(3600);
const ACTIONS: [Action; 4] = [Action::Created, Action::Invalidate, Action::Clear, Action::Resync];

fn op_name(action: Action) -> &'static [u8] {
    match action {
        Action::Created => b"created",
        Action::Invalidate => b"invalidate",
        Action::Clear => b"clear",
        Action::Resync => b"resync",
    }
}

/// Field names and values, in turn.
pub(super) fn encode(change: &Change, key_kind: &str) -> Vec<Vec<u8>> {
    let mut words: Vec<Vec<u8>> = Vec::new();
    let mut add = |name: &[u8], value: &[u8]| words.extend([name.to_vec(), value.to_vec()]);
    add(b"v", VERSION);
    add(b"type", key_kind.as_bytes());
    add(b"op", op_name(change.action));
    if !change.hold.is_zero() {
        add(b"hold_ms", change.hold.as_millis().to_string().as_bytes());
    }
    for key in &change.keys {
        add(b"key", key);
    }
    words
}

/// The fields that may come at most once.
#[derive(Default)]
struct SingleFields<'a> {
    version: Option<&'a [u8]>,
    key_kind: Option<&'a [u8]>,
    op: Option<&'a [u8]>,
    hold_ms: Option<&'a [u8]>,
}

/// `None` for anything that is not wholly understood: a field that is skipped could be a key.
pub(super) fn decode(words: &[Vec<u8>], key_kind: &str) -> Option<Change> {
    let mut fields: SingleFields<'_> = SingleFields::default();
    let mut keys: Vec<Vec<u8>> = Vec::new();
    for [name, value] in words.as_chunks().0 {
        let field: &mut Option<&[u8]> = match name.as_slice() {
            b"v" => &mut fields.version,
            b"type" => &mut fields.key_kind,
            b"op" => &mut fields.op,
            b"hold_ms" => &mut fields.hold_ms,
            b"key" => {
                keys.push(value.clone());
                continue;
            }
            _ => return None,
        };
        if field.is_some() {
            return None;
        }
        *field = Some(value);
    }
    if fields.version? != VERSION || fields.key_kind? != key_kind.as_bytes() {
        return None;
    }
    let action: Action = ACTIONS.into_iter().find(|&action| fields.op == Some(op_name(action)))?;
    let needs_keys: bool = matches!(action, Action::Created | Action::Invalidate);
    let has_keys: bool = !keys.is_empty();
    if has_keys != needs_keys {
        return None;
    }
    let hold: Duration = match fields.hold_ms {
        Some(hold_ms) => Duration::from_millis(parse_integer(hold_ms)?).min(MAX_HOLD),
        None => Duration::ZERO,
    };
    Some(Change::new(action, keys, hold))
}
