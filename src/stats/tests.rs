extern crate std;

use alloc::{string::ToString, sync::Arc, vec::Vec};

use super::{Reader, statistics};

statistics! {
    /// A sample.
    pub struct Traffic from TrafficCounters {
        /// Messages.
        messages,
        /// Bytes.
        bytes,
    }
}

const SMALL: Traffic = Traffic { messages: 2, bytes: 100 };
const LARGE: Traffic = Traffic { messages: 5, bytes: 1000 };

#[test]
fn sets_add_and_subtract_by_field() {
    assert_eq!([SMALL, LARGE].into_iter().sum::<Traffic>(), Traffic { messages: 7, bytes: 1100 });
    assert_eq!(LARGE - SMALL, Traffic { messages: 3, bytes: 900 });
    assert_eq!(SMALL - LARGE, Traffic::default());
}

#[test]
fn sets_list_and_print_their_fields_in_order() {
    assert_eq!(LARGE.iter().collect::<Vec<_>>(), [("messages", 5), ("bytes", 1000)]);
    assert_eq!(LARGE.to_string(), "messages     5\nbytes     1000");
    assert_eq!(Traffic::default().to_string(), "messages  0\nbytes     0");
}

#[test]
fn a_reader_on_another_thread_outlives_the_writer() {
    let counters = Arc::new(TrafficCounters::default());
    let reader = Reader::new(Arc::clone(&counters));
    for bytes in [40, 60] {
        counters.messages.add(1);
        counters.bytes.add(bytes);
    }
    drop(counters);
    assert_eq!(std::thread::spawn(move || reader.read()).join().unwrap(), SMALL);
}
