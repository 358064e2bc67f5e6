//! The examples check what they show, so running them is the test.

#[path = "../../examples/batching.rs"]
mod batching;
#[path = "../../examples/fence.rs"]
mod fence;
#[path = "../../examples/market_data.rs"]
mod market_data;
#[path = "../../examples/torn_read.rs"]
mod torn_read;

#[test]
fn batching_saves_doorbells_and_merging_saves_requests() {
    batching::main().unwrap();
}

#[test]
fn a_write_overtakes_a_read_unless_it_is_fenced() {
    fence::main().unwrap();
}

#[test]
fn the_naive_mailbox_tears_and_ours_does_not() {
    torn_read::main().unwrap();
}

#[test]
fn traders_get_every_price_or_its_gap_and_orders_outlive_a_port() {
    market_data::main().unwrap();
}
