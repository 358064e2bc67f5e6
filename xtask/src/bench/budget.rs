//! Holds instruction counts to benches/budget.txt.

use std::fs;

use anyhow::{Context, Result, bail, ensure};

use super::Row;
use crate::workspace::root;

pub fn enforce(rows: &[Row]) -> Result<()> {
    let budget = fs::read_to_string(root().join("benches/budget.txt"))?;
    let breaches = breaches(&budget, rows)?;
    ensure!(breaches.is_empty(), "over benches/budget.txt:\n  {}", breaches.join("\n  "));
    Ok(())
}

fn breaches(budget: &str, rows: &[Row]) -> Result<Vec<String>> {
    let name = |row: &Row| format!("{}/{}", row.shape, row.driver);
    let count = |wanted: &str| {
        let row = rows.iter().find(|row| name(row) == wanted);
        row.map(|row| row.instructions as f64).with_context(|| format!("no row is named {wanted}"))
    };
    let (mut breaches, mut budgeted) = (Vec::new(), Vec::new());
    for line in budget.lines().filter(|line| !line.starts_with('#')) {
        let (row, most) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            [] => continue,
            [row, most] => (row, most.parse()?),
            [row, factor, "x", other] => (row, factor.parse::<f64>()? * count(other)?),
            [row, more, "+", other] => (row, more.parse::<f64>()? + count(other)?),
            _ => bail!("a budget is `COUNT`, `FACTOR x ROW` or `COUNT + ROW`, unlike `{line}`"),
        };
        if count(row)? > most {
            breaches.push(format!("{row} takes {} instructions, at most {most:.0}", count(row)?));
        }
        budgeted.push(row);
    }
    let ours = rows.iter().filter(|row| row.driver.starts_with("bluebell")).map(name);
    let unbudgeted = ours.filter(|name| !budgeted.contains(&name.as_str()));
    breaches.extend(unbudgeted.map(|name| format!("{name} has no budget")));
    Ok(breaches)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(budget: &str) -> Result<Vec<String>> {
        let row = |driver: &str, instructions| Row {
            shape: "inline".into(),
            driver: driver.into(),
            instructions,
            ..Row::default()
        };
        breaches(budget, &[row("bluebell", 60), row("peer", 100)])
    }

    #[test]
    fn a_count_may_reach_its_budget_but_not_pass_it() {
        assert!(check("# note\n\ninline/bluebell 60").unwrap().is_empty());
        assert_eq!(
            check("inline/bluebell 59").unwrap(),
            ["inline/bluebell takes 60 instructions, at most 59"]
        );
    }

    #[test]
    fn a_budget_can_be_relative_to_another_row() {
        assert!(check("inline/bluebell 0.7 x inline/peer").unwrap().is_empty());
        assert_eq!(check("inline/bluebell 0.5 x inline/peer").unwrap().len(), 1);
        assert!(check("inline/bluebell -40 + inline/peer").unwrap().is_empty());
        assert_eq!(check("inline/bluebell -41 + inline/peer").unwrap().len(), 1);
    }

    #[test]
    fn rows_and_budgets_cannot_drift_apart() {
        assert_eq!(check("").unwrap(), ["inline/bluebell has no budget"]);
        assert!(check("inline/bluebell 60\nrenamed/bluebell 60").is_err());
    }
}
