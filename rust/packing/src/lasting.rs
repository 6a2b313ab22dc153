//! Sends pods to the nodes that must stay anyway, where that costs the plan nothing.
//!
//! A node with a notebook on it is paid for whatever else runs there. A pod on such a node never
//! has to move again, and the room that it would have taken elsewhere lets that other node empty
//! sooner.

use crate::optimal::carried_out;
use crate::placer::Placer;
use crate::plan::worth;
use crate::settle::{Settled, settle};
use crate::solve::Task;

/// Returns the plan with as many of its pods as fit on the lasting nodes, the largest pods first.
///
/// The plan is returned unchanged if the rules between pods would cost the new one a drain.
pub(crate) fn prefer_lasting_nodes<'p>(task: &Task<'p>, plan: Settled<'p>) -> Settled<'p> {
    let problem = task.state.problem();
    let mut lasting = task.destinations.clone();
    lasting.retain(|&node| problem.nodes[node].lasting);
    if lasting.is_empty() {
        return plan;
    }
    let mut placer = Placer::new(carried_out(task, &plan.drains), &lasting);
    let mut drains = plan.drains.clone();
    let mut steps: Vec<_> = drains.iter_mut().flat_map(|d| &mut d.moves).collect();
    steps.retain(|step| !problem.nodes[step.to].lasting);
    steps.sort_by_key(|step| std::cmp::Reverse(problem.size_of(step.pod)));
    for step in steps {
        *step = placer.shift(*step, Placer::tightest).unwrap_or(*step);
    }
    let changed = settle(task, drains);
    if worth(problem, &changed.drains) >= worth(problem, &plan.drains) {
        changed
    } else {
        plan
    }
}
