//! `bluebell header`, and the schemas behind it. CI also compiles what it writes, as C and as C++.

use bluebell::layout::{Flag, Layout, Message, Record, Schema, Text};

use crate::support::{Outcome, run_with_input};

macro_rules! declare {
    ($($declarations:tt)*) => {
        bluebell::layout! { $($declarations)* }
        const DECLARATIONS: &str = stringify!($($declarations)*);
    };
}

declare! {
    struct OrderId(u64);
    enum Side: u8 { Buy = 1, Sell = 2 }
    struct Order { id: OrderId, price: i64, symbol: Text<6>, side: Side, is_hidden: Flag }
    struct Fill where line = 128, slot = 128 {
        order: Order,
        #[at(24)]
        sizes: [[u16; 2]; 2],
        #[since(2)]
        fee: f64,
    }
    enum Request { New(Order) = 1, Cancel(OrderId) = 2 }
}

fn header(options: &[&str], file: impl AsRef<[u8]>) -> Outcome {
    run_with_input(&[&["header", "/dev/stdin", "--name", "orders"], options].concat(), file)
}

fn from_rust() -> Schema {
    Schema::of(&[OrderId::DESCRIPTION, Side::DESCRIPTION, Fill::DESCRIPTION, Request::CONTENTS])
        .unwrap()
}

#[test]
fn text_and_the_macro_give_one_header() {
    let written = header(&[], DECLARATIONS);
    assert_eq!((written.status, &written.stdout), (0, &from_rust().c_header("orders").unwrap()));
    for fingerprint in [Order::FINGERPRINT, Fill::FINGERPRINT] {
        assert!(written.stdout.contains(&format!("{fingerprint:016x}")), "{}", written.stdout);
    }
    let printed = from_rust().to_string();
    assert_eq!(printed.parse::<Schema>().unwrap().to_string(), printed);
}

#[test]
fn a_record_gives_the_same_fingerprints() {
    let layouts = [OrderId::DESCRIPTION, Side::DESCRIPTION, Order::DESCRIPTION, Fill::DESCRIPTION];
    let record = Record::new(&layouts).to_string();
    let schema = Schema::from_record(&record).unwrap();
    assert_eq!(schema.find("Fill").unwrap().fingerprint(), Fill::FINGERPRINT);
    assert_eq!(header(&["--record"], &record).stdout, schema.c_header("orders").unwrap());

    assert!(header(&[], &record).stderr.contains("pass --record"));
    let edited = header(&["--record"], record.replace("i64", "u64"));
    assert!(edited.stderr.contains("do not give its fingerprint"), "{edited:?}");

    mod other {
        bluebell::layout! { pub struct Fill { order: u64 } }
    }
    let twin = Record::new(&[other::Fill::DESCRIPTION]);
    let twins = header(&["--record"], format!("{record}\n{twin}"));
    assert!(twins.stderr.contains("two layouts are named `Fill`"), "{twins:?}");
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = header(&[], DECLARATIONS).stdout;
    let windows = format!("\u{feff}// Orders.\r\n{}\r\n\r\n", DECLARATIONS.replace('\n', "\r\n"));
    let wide: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let latin = [b"// caf\xe9\n", DECLARATIONS.as_bytes()].concat();
    let rust = format!("use std::fmt;\nbluebell::layout! {{ {DECLARATIONS} }}\nfn main() {{}}");
    for file in [windows.into_bytes(), wide, latin, rust.into_bytes()] {
        assert_eq!(header(&[], file).stdout, clean);
    }
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let deep = format!("struct A {{ a: {}u8{} }}", "[".repeat(10_000), "; 1]".repeat(10_000));
    for (mistake, complaint) in [
        ("struct A { a: u8, b: u64 }", "7 bytes of padding before `b`"),
        ("struct A { a: usize }", "usize"),
        ("struct A { a: Missing }", "Missing"),
        ("struct A { a: A }", "`A`"),
        ("struct A { #[at(4)] a: u64 }", "pinned at 4"),
        ("struct A { a: [u64; 999999999999] }", "more than 1 GiB"),
        ("struct Fine { a: u8 }", "declared twice"),
        ("enum A: u8 { B = 256 }", "does not fit"),
        ("enum A { B(u8) = 1, C(u8) = 1 }", "both have tag 1"),
        ("struct A { a: u8", "bracket"),
        (&deep, "deep"),
    ] {
        let outcome = header(&[], format!("struct Fine {{ a: u8 }}\n{mistake}"));
        let is_named = outcome.stderr.contains(complaint) && outcome.stderr.contains("line 2");
        assert!(is_named && outcome.stderr.lines().count() == 1, "{mistake:.40}: {outcome:?}");
        assert_eq!((outcome.status, &*outcome.stdout), (2, ""));
    }
    assert!(header(&[], " ".repeat(6 << 20)).stderr.contains("longer than"));
}
