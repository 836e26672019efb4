//! Exact sums of the checked columns.

use std::collections::BTreeMap;

use bigdecimal::BigDecimal;

use crate::job::Reconcile;
use crate::record::{Cell, Kind, Projection, Row, number};
use crate::report::Sum;

#[derive(Debug, Clone, Copy)]
pub enum Side {
    Source,
    Destination,
    Applied,
}

/// Machine integers while they last, which is nearly always.
#[derive(Debug, Clone, Default)]
struct Total {
    units: i128,
    scale: u32,
    rest: Option<Box<BigDecimal>>,
}

impl Total {
    fn add(&mut self, plain: &[u8], times: u32) {
        if self.add_units(plain, times).is_none() {
            **self.rest.get_or_insert_default() +=
                number::parse::<BigDecimal>(plain).unwrap_or_default() * BigDecimal::from(times);
        }
    }

    fn add_units(&mut self, plain: &[u8], times: u32) -> Option<()> {
        let (whole, fraction) = number::halves(plain);
        if whole.len() + fraction.len() > 18 {
            return None;
        }
        let digits = whole.iter().chain(fraction).fold(0_i64, |units, digit| units * 10 + i64::from(digit - b'0'));
        let units = i128::from(if plain.starts_with(b"-") { -digits } else { digits }) * i128::from(times);
        let scale = self.scale.max(fraction.len() as u32);
        let raised = |units: i128, from: u32| {
            if from == scale { Some(units) } else { units.checked_mul(10_i128.pow(scale - from)) }
        };
        (self.units, self.scale) =
            (raised(self.units, self.scale)?.checked_add(raised(units, fraction.len() as u32)?)?, scale);
        Some(())
    }

    fn value(&self) -> BigDecimal {
        let units = BigDecimal::new(self.units.into(), self.scale.into());
        self.rest.as_deref().map_or_else(|| units.clone(), |rest| rest + &units)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Sums {
    summed: Vec<usize>,
    group_by: Vec<usize>,
    /// By the row of the group's values: for each summed column, a total for each side.
    groups: BTreeMap<Vec<u8>, Vec<[Total; 3]>>,
    group: Vec<u8>,
}

impl Sums {
    pub fn new(spec: Option<&Reconcile>) -> Self {
        let mut sums = spec.map_or_else(Self::default, |spec| Self {
            summed: spec.sum.clone(),
            group_by: spec.group_by.clone(),
            ..Self::default()
        });
        if sums.group_by.is_empty() {
            sums.add(Side::Source, Row::default(), 0);
        }
        sums
    }

    /// Adds a row of checked values. What is no number adds nothing; the comparison still covers it.
    pub(super) fn add(&mut self, side: Side, checked: Row<'_>, times: u32) {
        if self.summed.is_empty() {
            return;
        }
        self.group.clear();
        // Never empty: on some processors, comparing empty strings takes a hundred times as long.
        self.group.push(0);
        for cell in self.group_by.iter().map(|&index| checked.cell(index)) {
            let bytes = if cell.kind == Kind::Number { number::shortest(cell.bytes) } else { cell.bytes };
            Cell::or_null(Kind::Text, cell.non_null().map(|_| bytes)).push(&mut self.group);
        }
        let totals = match self.groups.get_mut(&self.group) {
            Some(totals) => totals,
            None => {
                self.groups.entry(self.group.clone()).or_insert_with(|| vec![Default::default(); self.summed.len()])
            }
        };
        for (totals, &index) in totals.iter_mut().zip(&self.summed) {
            if let Some(plain) = number::plain(checked.cell(index).bytes) {
                totals[side as usize].add(&plain, times);
            }
        }
    }

    pub fn report(&self, checked: &Projection, with_applied: bool) -> Vec<Sum> {
        let mut sums = Vec::new();
        for (group, totals) in &self.groups {
            let values = Row::new(&group[1..]).map(|cell| cell.non_null().map(|_| cell.to_string()));
            let group: indexmap::IndexMap<_, _> =
                self.group_by.iter().map(|&index| checked.fields[index].name.clone()).zip(values).collect();
            for (totals, field) in totals.iter().zip(self.summed.iter().map(|&index| &checked.fields[index])) {
                let totals = totals.each_ref().map(Total::value);
                let scale =
                    totals.iter().map(BigDecimal::fractional_digit_count).fold(field.column.scale() as i64, i64::max);
                let [source, destination, applied] = totals.map(|total| total.with_scale(scale).to_plain_string());
                sums.push(Sum {
                    column: field.name.clone(),
                    group: group.clone(),
                    source,
                    destination,
                    applied: with_applied.then_some(applied),
                });
            }
        }
        sums
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_total_is_exact(terms in prop::collection::vec(("-?(0|[1-9][0-9]{0,22})(\\.[0-9]{1,18})?", any::<u32>()), 0..30)) {
            let mut total = Total::default();
            terms.iter().for_each(|(digits, times)| total.add(digits.as_bytes(), *times));
            let exact = terms.iter().map(|(digits, times)| digits.parse::<BigDecimal>().unwrap() * BigDecimal::from(*times));
            prop_assert_eq!(total.value(), exact.sum::<BigDecimal>());
        }
    }
}
