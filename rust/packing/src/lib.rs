//! Decides which pods fit where, and which nodes can be emptied. Nothing here knows of Python.
//!
//! Python reads the cluster and hands over a [`problem`] of plain numbers. A [`state`] tracks the
//! free room while pods come and go, and is the one place that says whether a pod fits. [`solve`]
//! runs each pool's strategy on that state, [`make_room`] clears a node for a pending pod, and
//! [`landing`] predicts what the schedulers will do. Before any plan leaves the crate, [`check`]
//! replays it with separate code, so that a bug in a search can't evict a pod.
//!
//! Every search is bounded by a count of its steps, never by the clock, so one problem always gives
//! one plan. [`quantity`] parses Kubernetes' resource quantities, and stands apart from the rest.

pub mod check;
mod evacuate;
pub mod first_fit;
pub mod goals;
mod gpu_only;
mod groups;
pub mod landing;
mod lasting;
pub mod make_room;
pub mod node_set;
pub mod optimal;
mod pending;
mod placer;
pub mod plan;
pub mod problem;
pub mod quantity;
mod room_index;
pub mod rules;
pub mod settle;
pub mod solve;
pub mod state;
