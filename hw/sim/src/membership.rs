//! Joins of multicast groups, as a subnet manager or an IGMP-snooping switch keeps them.

use crate::{CardId, Fabric};

/// A port's membership of a group. Dropping it leaves.
#[derive(Debug)]
pub struct Membership {
    fabric: Fabric,
    card: CardId,
    join: (u8, [u8; 16]),
}

impl Fabric {
    /// Has the network carry a group's packets to a port. Queue pairs still have to be attached.
    pub fn join(&self, card: CardId, port: u8, group: [u8; 16]) -> Membership {
        self.lock().cards[card.0].joins.push((port, group));
        Membership { fabric: self.clone(), card, join: (port, group) }
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let joins = &mut self.fabric.lock().cards[self.card.0].joins;
        if let Some(index) = joins.iter().position(|join| *join == self.join) {
            joins.swap_remove(index);
        }
    }
}
