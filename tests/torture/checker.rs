//! Compares the tables with what was produced.

use std::collections::{BTreeMap, BTreeSet};

use crate::support::Database;
use crate::workload::{ACCOUNTS, Workload};

/// Everything that is wrong, in words.
pub fn check(workload: &Workload, db: &Database) -> Vec<String> {
    let mut rows = BTreeMap::<String, Vec<String>>::new();
    for row in db.rows("SELECT trade_no, account, amount FROM ledger") {
        let (trade_no, rest) = row.split_once('|').unwrap();
        rows.entry(trade_no.to_owned()).or_default().push(rest.to_owned());
    }
    let mut claims: BTreeSet<_> = db.rows("SELECT trade_no FROM pay_idempotency").into_iter().collect();
    let (mut faults, mut balances) = (Vec::new(), vec![0; ACCOUNTS as usize]);
    for (trade_no, &(partition, place)) in &workload.places {
        let payment = &workload.due[partition][place];
        balances[payment.account as usize] += payment.cents;
        let found = rows.remove(trade_no).unwrap_or_default();
        if found != [format!("{}|{}", payment.account, payment.amount())] {
            faults.push(format!("{trade_no} has {} rows: {found:?}", found.len()));
        }
        if !claims.remove(trade_no) {
            faults.push(format!("{trade_no} has no claim"));
        }
    }
    faults
        .extend(rows.into_keys().chain(claims).map(|trade_no| format!("{trade_no} is aborted or outside the window")));
    for (account, (found, due)) in db.rows("SELECT balance FROM account ORDER BY id").iter().zip(balances).enumerate() {
        if found.replace('.', "").parse() != Ok(due) {
            faults.push(format!("account {account} has a balance of {found}, and should have {due} cents"));
        }
    }
    faults
}
