//! Every row that a job takes from a record.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Goal;
use crate::error::Result;
use crate::job::{Idempotency, Job};
use crate::record::{
    Cell, ColumnType, Compiled, Decoded, Decoder, Field, Form, Mapping, Problem, Projection, Record, Role, Row,
    Scratch, Selected, Selector, number,
};
use crate::sql::Table;

/// The tables whose column types apply. Without one, values stay as the record has them.
#[derive(Default, Clone, Copy)]
pub(super) struct Tables<'a> {
    pub claims: Option<&'a Table>,
    pub target: Option<&'a Table>,
    pub ledger: Option<&'a Table>,
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub decoder: Decoder,
    /// Records are deduplicated and reconciled by this: the reconcile key, or else the idempotency key.
    pub key: Projection,
    /// The varying parts of the idempotency key, if they are not just `key` again.
    pub claim_key: Option<Projection>,
    /// The claim's other columns, and the sink's too if the table is its own.
    pub claim_values: Projection,
    pub effect: Projection,
    /// The columns of `compare`, `sum` and `group_by`.
    pub checked: Projection,
    /// `reconcile.rows`, unless it is `fixed_rows` for every record.
    rows: Option<Projection>,
    fixed_rows: u32,
    /// Records of one key conflict if they differ in this; or, without it, in their values' bytes.
    telling: Option<Projection>,
    skips_tombstones: bool,
    pub filter: Option<Compiled>,
    pub goal: Option<Goal>,
}

fn project<'a>(
    decoder: &mut Decoder,
    role: Role,
    selectors: impl IntoIterator<Item = (&'a String, &'a Selector)>,
    (table, setting): (Option<&Table>, &str),
) -> Result<Projection> {
    let field = |(name, selector): (&String, &Selector)| {
        let column = table.map_or(Ok(ColumnType::Untyped), |table| Ok(table.column(name, setting)?.holds.clone()));
        column.map(|column| Field::new(decoder, name, selector, column))
    };
    Ok(Projection { role, fields: selectors.into_iter().map(field).collect::<Result<_>>()? })
}

fn varying(key: &Mapping) -> impl Iterator<Item = (&String, &Selector)> {
    key.iter().filter(|(_, selector)| selector.as_constant().is_none())
}

fn claim_key(decoder: &mut Decoder, spec: &Idempotency, table: Option<&Table>) -> Result<Projection> {
    if spec.table.is_some() && !spec.is_own_table() {
        return project(decoder, Role::Key, varying(&spec.key), (table, "idempotency.key"));
    }
    // By name, so that reordering the job file does not change the keys.
    let mut parts: Vec<_> = spec.key.iter().collect();
    parts.sort_by_key(|(name, _)| name.to_lowercase());
    project(decoder, Role::JoinedKey, parts, (None, ""))
}

impl Layout {
    pub(super) fn new(job: &Job, tables: Tables<'_>) -> Result<Self> {
        let mut decoder = Decoder::new(&job.source.key, &job.source.value);
        let filter = job.source.filter.as_ref().map(|filter| decoder.compile(filter));
        let (written, canonical, none) = (Role::Values(Form::AsWritten), Role::Values(Form::Canonical), Mapping::new());
        let sink_values = job.sink.as_ref().map_or(&none, |sink| &sink.values);
        let mut effect = project(&mut decoder, written, sink_values, (tables.target, "sink.columns"))?;
        let from_value: Vec<_> =
            effect.fields.iter().filter(|field| job.claims() && field.selector().reads_value()).cloned().collect();

        let (mut claimed_by, mut claim_values, mut goal) = (None, Projection::EMPTY, None);
        if let Some(spec) = &job.idempotency {
            claimed_by = Some(claim_key(&mut decoder, spec, tables.claims)?);
            goal = Goal::of(spec, &mut decoder, tables.claims.or(tables.ledger))?;
            claim_values = project(&mut decoder, written, spec.filled(), (tables.claims, "idempotency.columns"))?;
            if tables.claims.zip(tables.target).is_some_and(|(claims, target)| claims.sql_name == target.sql_name) {
                let is_claimed = |name: &str| {
                    spec.key.iter().chain(spec.filled()).any(|(known, _)| known.eq_ignore_ascii_case(name))
                };
                claim_values.fields.extend(effect.fields.drain(..).filter(|field| !is_claimed(&field.name)));
            }
        }

        let (mut checked, mut rows, mut fixed_rows) = (Projection::EMPTY, None, 1);
        let key = match &job.reconcile {
            None => claimed_by.take().unwrap_or(Projection::EMPTY),
            Some(spec) => {
                checked = project(&mut decoder, written, &spec.checked, (tables.ledger, "reconcile.compare"))?;
                match spec.rows.as_constant() {
                    Some(constant) => fixed_rows = number::parse(constant.bytes).unwrap_or(1),
                    None => {
                        let count = ColumnType::Integer { least: 0, most: u32::MAX.into() };
                        rows = Some(Projection {
                            role: Role::Key,
                            fields: vec![Field::new(&mut decoder, "rows", &spec.rows, count)],
                        });
                    }
                }
                project(&mut decoder, Role::Key, varying(&spec.key), (tables.ledger, "reconcile.key"))?
            }
        };
        let telling = if job.reconcile.as_ref().is_some_and(|spec| spec.has_compare) {
            checked.fields.clone()
        } else {
            from_value
        };
        let beyond_key =
            telling.iter().filter(|field| key.fields.iter().all(|part| part.selector() != field.selector()));
        let telling =
            (!telling.is_empty()).then(|| Projection { role: canonical, fields: beyond_key.cloned().collect() });
        Ok(Self {
            claim_key: claimed_by.filter(|claim_key| !claim_key.matches(&key)),
            skips_tombstones: job.source.skip_tombstones,
            decoder,
            filter,
            goal,
            key,
            claim_values,
            effect,
            checked,
            rows,
            fixed_rows,
            telling,
        })
    }

    pub fn is_keyed(&self) -> bool {
        !self.key.fields.is_empty()
    }

    pub fn claimed_by(&self) -> &Projection {
        self.claim_key.as_ref().unwrap_or(&self.key)
    }

    /// Whether the job passes over the record. One that the filter cannot judge is a problem, never dropped.
    pub fn filters_out(&self, record: &Decoded<'_>) -> Result<bool, Problem> {
        match &self.filter {
            _ if self.skips_tombstones && record.record.value.is_none() => Ok(true),
            Some(filter) => {
                record.test(filter).map(|keeps| !keeps).map_err(|why| Problem::Unreadable(format!("the filter {why}")))
            }
            None => Ok(false),
        }
    }

    /// `None` if it is filtered out.
    pub fn admit<'a>(&'a self, record: Record<'a>, scratch: &'a mut Scratch) -> Result<Option<Decoded<'a>>, Problem> {
        record.check_size()?;
        let decoded = self.decoder.decode(record, scratch);
        Ok((!self.filters_out(&decoded)?).then_some(decoded))
    }

    /// Every field, and whether it is part of a key.
    pub fn fields(&self) -> impl Iterator<Item = (&Field, bool)> {
        let keys = [&self.key].into_iter().chain(&self.claim_key).flat_map(|key| &key.fields);
        let values = [&self.claim_values, &self.effect, &self.checked]
            .into_iter()
            .chain(&self.rows)
            .flat_map(|values| &values.fields);
        keys.map(|field| (field, true)).chain(values.map(|field| (field, false)))
    }

    /// The fields that some record must have: all but the values that are marked with `?`.
    pub fn required_fields(&self) -> impl Iterator<Item = (&Field, bool)> {
        self.fields().filter(|(field, is_key)| *is_key || !field.selector().optional)
    }

    /// What a delivery needs, written into `buffer`.
    pub fn select<'a>(&self, record: &Decoded<'_>, buffer: &'a mut Vec<u8>) -> Result<Selected<'a>, Problem> {
        buffer.clear();
        let mut write = |projection: &Projection| {
            let start = buffer.len();
            projection.write(record, buffer).map(|()| start..buffer.len())
        };
        let key = write(&self.key)?;
        let claim_key = self.claim_key.as_ref().map_or(Ok(key.clone()), &mut write)?;
        let (claim_values, effect) = (write(&self.claim_values)?, write(&self.effect)?);
        self.goal.iter().try_for_each(|goal| goal.write(self, record, buffer))?;
        let goal = Row::new(&buffer[effect.end..]);
        let [key, claim_key, claim_values, effect] =
            [key, claim_key, claim_values, effect].map(|part| Row::new(&buffer[part]));
        Ok(Selected { key, claim_key, claim_values, effect, goal })
    }

    /// The first checked column in which a row differs from a record's values, with both values.
    pub fn difference<'a, 'b>(
        &self,
        checked: Row<'a>,
        mut rows: impl Iterator<Item = Row<'b>>,
    ) -> Option<(&Field, Cell<'a>, Cell<'b>)> {
        rows.find_map(|row| {
            let mut cells =
                self.checked.fields.iter().zip(checked.zip(row)).map(|(field, (ours, theirs))| (field, ours, theirs));
            cells.find(|(field, ours, theirs)| !field.column.same(*ours, *theirs))
        })
    }

    /// How many rows the record must have in the reconcile table.
    pub fn rows(&self, record: &Decoded<'_>, buffer: &mut Vec<u8>) -> Result<u32, Problem> {
        let Some(rows) = &self.rows else { return Ok(self.fixed_rows) };
        buffer.clear();
        rows.write(record, buffer).map(|()| number::parse(Row::new(buffer).cell(0).bytes).unwrap_or(self.fixed_rows))
    }

    /// Equal for two records of one key unless they conflict.
    pub fn fingerprint(&self, record: &Decoded<'_>, claim_key: &[u8], buffer: &mut Vec<u8>) -> u64 {
        buffer.clear();
        let seed = if claim_key.is_empty() { 0 } else { xxh3_64_with_seed(claim_key, 0) };
        match (&self.telling, record.record.value) {
            (Some(telling), _) if telling.write(record, buffer).is_ok() => xxh3_64_with_seed(buffer, seed),
            (_, Some(value)) => xxh3_64_with_seed(value, seed),
            (_, None) => seed,
        }
    }
}
