//! A close that the worker carries on wakes whoever waits for it.

use std::time::Duration;

use bluebell::connect::{self, Connection, Endpoint};
use bluebell::mailbox::{FanIn, MailboxError};
use bluebell::sim::Simulator;

use crate::support::{mailboxes, workers};

const SHORT: Duration = Duration::from_millis(1);

#[test]
fn a_mailbox_is_ready_once_when_its_close_is_over() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut ours, _theirs) = mailboxes(&near, &far);
    assert_eq!(ours.poll_close(), Ok(false));
    assert_eq!(near.wait_any(&[&ours], SHORT), Some(0));
    assert_eq!(ours.poll_close(), Ok(true));
    assert_eq!(near.wait_any(&[&ours], SHORT), None);
}

#[test]
fn a_connection_is_ready_until_its_close_is_over() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut ours, _theirs): (Connection, Connection) = connect::pair(&near, &far).unwrap();
    while !ours.poll_close().unwrap() {
        assert_eq!(near.wait_any(&[&ours], SHORT), Some(0));
    }
    assert_eq!(near.wait_any(&[&ours], SHORT), None);
}

#[test]
fn a_receive_that_waits_leaves_the_event_of_a_close() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (mut ours, _theirs) = mailboxes(&near, &far);
    assert_eq!(ours.poll_close(), Ok(false));
    assert_eq!(ours.recv(SHORT), Err(MailboxError::TimedOut));
    assert!(near.wait(SHORT).is_some());
    assert_eq!(ours.poll_close(), Ok(true));
}

#[test]
fn draining_a_fan_in_leaves_the_news_of_a_members_close() {
    let sim = Simulator::stepped(1);
    let [near, far] = workers(&sim);
    let (ours, _theirs) = mailboxes(&near, &far);
    let mut members = FanIn::new(&near);
    let peer = members.insert(ours);
    assert_eq!(members.get_mut(peer).unwrap().poll_close(), Ok(false));
    assert_eq!(members.recv(SHORT), Ok(None));
    assert!(near.wait(SHORT).is_some());
    assert!(!members.can_sleep());
    assert_eq!(members.get_mut(peer).unwrap().poll_close(), Ok(true));
}
