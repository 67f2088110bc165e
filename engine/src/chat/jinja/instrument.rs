//! Rewrites a compiled template so that the [budget](super::budget) sees every value that it makes.

use minijinja::Error;
use minijinja::machinery::{Instruction, Instructions};

use super::budget::{APPLY, WEIGH};
use super::errors::invalid;
use super::namespace::ASSIGN;

/// This cache index has the filter or the test looked up by its name each time.
const UNCACHED: u8 = !0;

pub(super) fn instrumented<'a>(original: &Instructions<'a>) -> Result<Instructions<'a>, Error> {
    let mut result = Instructions::new(original.name(), original.source());
    let mut starts = vec![];
    let mut jumps = vec![];
    let mut length = 0;
    for (at, instruction) in (0..).map_while(|at| Some((at, original.get(at)?))) {
        starts.push(length);
        jumps.extend(target(&mut instruction.clone()).map(|target| (length, *target)));
        let line = original.get_line(at).and_then(|line| line.try_into().ok()).unwrap_or(0);
        for step in replacement(instruction.clone(), length)? {
            length = result.add_with_line(step, line) + 1;
        }
    }
    for (at, old) in jumps {
        if let Some(target) = result.get_mut(at).and_then(target) {
            *target = starts.get(old as usize).copied().unwrap_or(length);
        }
    }
    Ok(result)
}

fn target<'a>(instruction: &'a mut Instruction<'_>) -> Option<&'a mut u32> {
    use Instruction::*;
    match instruction {
        Iterate(to)
        | Jump(to)
        | JumpIfFalse(to)
        | JumpIfFalseOrPop(to)
        | JumpIfTrueOrPop(to)
        | BuildMacro(_, to, _) => Some(to),
        _ => None,
    }
}

/// The instructions that stand for one, from the address `start` on.
fn replacement(instruction: Instruction<'_>, start: u32) -> Result<Vec<Instruction<'_>>, Error> {
    use Instruction::*;
    // A lazy sequence becomes a list, or a loop could nest them without end.
    let weighed = |mut steps: Vec<_>| {
        let end = start + steps.len() as u32 + 4;
        steps.extend([
            DupTop,
            PerformTest(WEIGH, Some(1), UNCACHED),
            JumpIfFalse(end),
            ApplyFilter("list", Some(1), UNCACHED),
        ]);
        steps
    };
    Ok(match instruction {
        SetAttr(name) => vec![LoadConst(name.into()), PerformTest(ASSIGN, Some(3), UNCACHED), DiscardTop],
        ApplyFilter(name, None, _) | CallMethod(name @ "changed", None) => {
            return Err(invalid(format!("{name} cannot take its arguments from a list")));
        }
        ApplyFilter(name, Some(count @ 2..), _) => {
            weighed(vec![LoadConst(name.into()), ApplyFilter(APPLY, Some(count + 1), UNCACHED)])
        }
        // `loop.changed` keeps its arguments, as a list would.
        CallMethod(name @ "changed", Some(count)) => {
            [weighed(vec![BuildList(Some(usize::from(count).saturating_sub(1)))]), vec![CallMethod(name, Some(2))]].concat()
        }
        // These make a value of other values,
        BuildList(_) | BuildTuple(_) | BuildMap(_) | Slice | Add | Mul | StringConcat | ApplyFilter(..)
        | CallFunction(..) | CallMethod(..) | CallObject(_)
        // and these may take long over one.
        | Eq | Ne | Gt | Gte | Lt | Lte | In | CompareAndPreserve(_) | PerformTest(..) | GetItem => weighed(vec![instruction]),
        _ => vec![instruction],
    })
}
