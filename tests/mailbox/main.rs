//! Mailboxes, snapshots, broadcasts and links on the stepped simulator, where a test decides what the card does.

#[path = "../common/audience.rs"]
mod audience;
mod broadcast;
mod connecting;
mod credit;
mod dynamic;
mod examples;
#[path = "../common/failover.rs"]
mod failover;
mod failure;
mod fan_in;
mod guests;
mod guests_outlasting;
mod harness;
mod resumable;
mod sets;
mod snapshot;
mod support;
mod tearing;
mod upgrade;
mod wire;
