//! What is kept of a record while the window is sorted by key.

use crate::books::{Asked, Layout};
use crate::record::{Cell, Decoded, Kind, Position, Problem, Row, Selected};

/// Slot, offset, timestamp, fingerprint, rows and flags.
const HEAD_BYTES: usize = 4 + 8 + 8 + 8 + 4 + 1;
/// The key's columns cannot hold it, so no row can have it.
const UNFIT_KEY: u8 = 1;
/// The same for the claim key, or the record has none.
const NO_CLAIM_KEY: u8 = 2;
/// The values to compare could not be read.
const UNCHECKABLE: u8 = 4;
/// It carries what the SQL sink writes.
const HAS_CARGO: u8 = 8;
/// Wider rows are quicker read from Kafka again than sorted on disk.
const MOST_CARGO_BYTES: usize = 250;

/// Its bytes sort by key, then by position.
#[derive(Debug, Clone, Copy)]
pub struct Entry<'a> {
    pub key: Row<'a>,
    pub at: Position,
    pub timestamp: i64,
    pub fingerprint: u64,
    /// How many rows it must have.
    pub rows: u32,
    flags: u8,
    claim_key: Row<'a>,
    pub goal: Row<'a>,
    cargo: Option<Row<'a>>,
    pub checked: Row<'a>,
}

impl<'a> Entry<'a> {
    /// Fails if the record has no key, or no version. Returns whether it has the cargo, if that is wanted. `spare` is
    /// working memory.
    pub fn write(
        layout: &Layout,
        slot: usize,
        record: &Decoded<'_>,
        wants_cargo: bool,
        out: &mut Vec<u8>,
        spare: &mut Vec<u8>,
    ) -> Result<bool, Problem> {
        out.clear();
        let mut flags = 0;
        match layout.key.write(record, out) {
            Err(Problem::Misfit(_)) => {
                layout.key.untyped().write(record, out)?;
                flags |= UNFIT_KEY;
            }
            written => written?,
        }
        let head = out.len()..out.len() + HEAD_BYTES;
        out.resize(head.end, 0);
        if layout.claim_key.as_ref().map_or(flags != 0, |claim_key| claim_key.write(record, out).is_err()) {
            flags |= NO_CLAIM_KEY;
        }
        let fingerprint = layout.fingerprint(record, &out[head.end..], spare);
        if let Some(goal) = &layout.goal {
            spare.clear();
            goal.write(layout, record, spare)?;
            Cell::new(Kind::Bytes, spare).push(out);
        }
        spare.clear();
        if wants_cargo
            && flags == 0
            && layout.claim_values.write(record, spare).is_ok()
            && layout.effect.write(record, spare).is_ok()
            && spare.len() <= MOST_CARGO_BYTES
        {
            Cell::new(Kind::Bytes, spare).push(out);
            flags |= HAS_CARGO;
        }
        // A value that its column cannot hold still has to differ from whatever is there.
        let checked = layout.checked.write(record, out).or_else(|_| layout.checked.untyped().write(record, out));
        let rows = layout.rows(record, spare);
        if checked.is_err() || rows.is_err() {
            flags |= UNCHECKABLE;
        }
        let head = &mut out[head];
        head[..4].copy_from_slice(&(slot as u32).to_be_bytes());
        head[4..12].copy_from_slice(&record.record.offset.to_be_bytes());
        head[12..20].copy_from_slice(&record.record.timestamp.unwrap_or_default().to_be_bytes());
        head[20..28].copy_from_slice(&fingerprint.to_be_bytes());
        head[28..32].copy_from_slice(&rows.unwrap_or(1).to_be_bytes());
        head[32] = flags;
        Ok(flags & HAS_CARGO != 0)
    }

    /// Takes what [`Self::write`] wrote with the same layout.
    pub fn read(layout: &Layout, bytes: &'a [u8]) -> Self {
        fn field<const N: usize>(head: &[u8], at: usize) -> [u8; N] {
            head[at..].first_chunk().copied().unwrap_or([0; N])
        }
        let mut rest = Row::new(bytes);
        let key = rest.take_row(layout.key.width());
        let (head, rest) = rest.as_bytes().split_at(HEAD_BYTES);
        let (flags, mut checked) = (head[32], Row::new(rest));
        let claim_key = match &layout.claim_key {
            _ if flags & NO_CLAIM_KEY != 0 => Row::default(),
            Some(claim_key) => checked.take_row(claim_key.width()),
            None => key,
        };
        let goal =
            layout.goal.as_ref().and_then(|_| checked.next()).map_or(Row::default(), |goal| Row::new(goal.bytes));
        let cargo = (flags & HAS_CARGO != 0).then(|| checked.next()).flatten().map(|cargo| Row::new(cargo.bytes));
        Self {
            at: Position {
                slot: u32::from_be_bytes(field(head, 0)) as usize,
                offset: i64::from_be_bytes(field(head, 4)),
            },
            timestamp: i64::from_be_bytes(field(head, 12)),
            fingerprint: u64::from_be_bytes(field(head, 20)),
            rows: u32::from_be_bytes(field(head, 28)),
            key,
            flags,
            claim_key,
            goal,
            cargo,
            checked,
        }
    }

    pub fn asked(&self) -> Asked<'a> {
        Asked {
            key: if self.has_unfit_key() { Row::default() } else { self.key },
            claim_key: self.claim_key,
            goal: self.goal,
        }
    }

    /// What a delivery needs, if the entry carries it.
    pub fn selected(&self, layout: &Layout) -> Option<Selected<'a>> {
        let mut effect = self.cargo?;
        let claim_values = effect.take_row(layout.claim_values.width());
        Some(Selected { key: self.key, claim_key: self.claim_key, claim_values, effect, goal: self.goal })
    }

    pub fn has_unfit_key(&self) -> bool {
        self.flags & UNFIT_KEY != 0
    }

    pub fn is_checkable(&self) -> bool {
        self.flags & UNCHECKABLE == 0
    }
}
