//! Mailboxes and snapshots on the stepped simulator, where a test decides what the card does.

mod connecting;
mod credit;
mod examples;
mod fan_in;
mod guests;
mod harness;
mod sets;
mod snapshot;
mod support;
mod tearing;
mod upgrade;
mod wire;
