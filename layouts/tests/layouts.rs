//! Fingerprints, records, byte maps, and the layouts that must not compile.

use std::fs;
use std::path::Path;
use std::process::Command;

use bluebell_layouts::mailbox::{CREDIT_MASK, CreditWord, Header};
use bluebell_layouts::{Layout, Record, Signature, WIRE, layout};

layout! {
    struct Order { id: u64, price: i32, side: [u8; 4] }
    struct Renamed { id: u64, price: i32, side: [u8; 4] }
    struct OtherName { id: u64, cost: i32, side: [u8; 4] }
    struct OtherType { id: u64, price: u32, side: [u8; 4] }
    struct OtherOrder { id: u64, side: [u8; 4], price: i32 }
    struct OtherLine where line = 128 { id: u64, price: i32, side: [u8; 4] }
    struct OtherSlot where slot = 128 { id: u64, price: i32, side: [u8; 4] }
    struct OwnConstant { id: [u8; Self::LEN], #[at(Self::LEN)] rest: u8 }
    struct Book { orders: [Order; 2], depth: u32, flags: u16 , spare: u16 }
}

impl OwnConstant {
    const LEN: usize = 3;
}

fn fnv1a(text: &str) -> u64 {
    text.bytes()
        .fold(0xcbf29ce484222325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3))
}

#[test]
fn a_fingerprint_is_the_documented_hash() {
    let order = "{id@0:u64,price@8:i32,side@12:[u8;4],}";
    assert_eq!(Order::FINGERPRINT, fnv1a(&format!("{order}line=64,slot=0")));
    let book = format!("{{orders@0:[{order};2],depth@32:u32,flags@36:u16,spare@38:u16,}}");
    assert_eq!(Book::FINGERPRINT, fnv1a(&format!("{book}line=64,slot=0")));
}

#[test]
fn a_fingerprint_follows_the_structure_and_not_the_types_name() {
    assert_eq!(Order::FINGERPRINT, Renamed::FINGERPRINT);
    for other in [
        OtherName::FINGERPRINT,
        OtherType::FINGERPRINT,
        OtherOrder::FINGERPRINT,
        OtherLine::FINGERPRINT,
        OtherSlot::FINGERPRINT,
    ] {
        assert_ne!(Order::FINGERPRINT, other);
    }
}

#[test]
fn the_wire_formats_match_their_record() {
    WIRE.check(include_str!("../wire.txt")).unwrap();
}

/// Prints each constant as `module::NAME = value`.
macro_rules! codes {
    ($($($module:ident)::+ { $($name:ident)* })*) => {{
        let mut text = String::new();
        $({
            use bluebell_layouts::$($module)::+ as owner;
            let prefix = [$(stringify!($module)),+].join("::");
            $(text += &format!("{prefix}::{} = {:?}\n", stringify!($name), owner::$name);)*
        })*
        text
    }};
}

#[test]
fn the_codes_match_their_record_and_both_records_are_complete() {
    let codes = codes! {
        handshake { MAGIC VERSION TAG_LEN NONCE_LEN MAX_TERMS MAX_TEXT MAX_MESSAGE }
        handshake { CATALOG_UNIT MAX_CATALOG }
        handshake::message { CHALLENGE HELLO WELCOME REFUSAL }
        handshake::refusal { NONE MALFORMED AUTHENTICATION APPLICATION TERMS SET_UP }
        handshake::capability { SIZES TRANSFERS CATALOGS }
        handshake::Farewell { CLOSED GONE }
        mailbox { VERSION CREDIT_MASK IMMEDIATE_IS_CREDIT }
        snapshot { VERSION BUSY }
        rpc { VERSION SLOT_BITS LAST_GENERATION ITEM_OVERHEAD BYTES_FINGERPRINT }
        rpc::kind { REQUEST CANCEL REPLY_RELEASED VERDICT CREDIT }
        rpc::kind { REPLY FAILURE ITEM END REQUEST_RELEASED CLOCK WANT PIECE }
        rpc::whose { REQUEST REPLY }
        rpc::flag { LARGE STREAM TELL_DELIVERED TELL_MATCHED IN_PIECES }
        rpc::cause { APPLICATION UNKNOWN_METHOD WRONG_TYPE TOO_LONG UNANSWERED OVERLOADED }
        rpc::verdict { ACCEPTED DISCARDED }
        span { VERSION }
        broadcast { VERSION }
        broadcast::kind { MESSAGE SNAPSHOT START MISSED LATEST END }
        broadcast::request { JOINED RECOVER DONE }
        resumable::verdict { WELCOME STRANGER TAKEN POSITION }
    };
    let recorded = include_str!("../codes.txt");
    codes.lines().zip(recorded.lines()).for_each(|(code, recorded)| assert_eq!(code, recorded));
    assert_eq!(codes, recorded);

    let sources =
        ["handshake", "mailbox", "rpc", "signature", "snapshot", "span", "broadcast", "resumable"]
            .map(|name| {
                fs::read_to_string(format!("{}/src/{name}.rs", env!("CARGO_MANIFEST_DIR"))).unwrap()
            })
            .concat();
    let is_code = |line: &&str| {
        line.trim_start().starts_with("pub const ")
            && !line.contains(" fn ")
            && !line.contains("LAYOUTS")
    };
    assert_eq!(
        sources.lines().filter(is_code).count(),
        codes.lines().count(),
        "a code is not listed"
    );
    assert_eq!(
        sources.matches("\n    pub struct ").count(),
        WIRE.layouts().count(),
        "a layout is not listed"
    );
}

#[test]
fn a_record_names_the_line_that_changed() {
    let record = Record::new(&[Order::DESCRIPTION, Book::DESCRIPTION]);
    let text = record.to_string();
    record.check(&text.replace('\n', "\r\n")).unwrap();

    let moved = record.check(&text.replace("32  depth", "36  depth")).unwrap_err().to_string();
    assert!(moved.starts_with("line 8 of the record reads\n    36  depth: u32\n"), "{moved}");
    assert!(moved.contains("    32  depth: u32"), "{moved}");

    let shorter = Record::new(&[Order::DESCRIPTION]);
    assert!(shorter.check(&text).unwrap_err().to_string().contains("no further layout"));
    assert!(
        record.check(&shorter.to_string()).unwrap_err().to_string().contains("the record ends")
    );
}

#[test]
fn a_byte_map_gives_each_field_its_width() {
    assert_eq!(
        Book::DESCRIPTION.byte_map().to_string(),
        "Book (40 bytes)
     0 |                                orders                                 | x4
    32 |               depth               |      flags      |      spare      |
"
    );
}

#[test]
fn a_peers_type_name_cannot_bring_control_characters() {
    let mut signature = Signature::of::<Order>();
    signature.name[0] = 0x1b;
    assert!(signature.to_string().starts_with("\\x1brder (16 bytes, fingerprint "));
}

#[test]
fn a_packed_header_is_the_declared_layout() {
    let header = Header { len: 0x0403_0201, credit: [5, 6, 7], lap: 8 };
    assert_eq!(Header::pack(header.len, 0xff07_0605, 8).to_le_bytes(), header.bytes());
}

#[test]
fn a_credit_word_torn_at_any_bytes_is_old_new_or_nothing() {
    for (old, new) in [(0x00ff, 0x0100), (0, 1), (0o0777_7777, 0o1000_0000), (CREDIT_MASK, 5)] {
        let words =
            [CreditWord::encode(old, 31), CreditWord::encode(new, 32)].map(u64::to_le_bytes);
        for placed in 0..256 {
            let torn =
                u64::from_le_bytes(std::array::from_fn(|byte| words[placed >> byte & 1][byte]));
            let expected = [(0, old), (255, new)].iter().find(|it| it.0 == placed).map(|it| it.1);
            assert_eq!(CreditWord::decode(torn), expected);
        }
    }
}

/// Each declaration, and what the compiler must say about it.
const UNSOUND: &[(&str, &str)] = &[
    ("struct A { a: u8, b: u64 }", "`A`: 7 bytes of padding before `b`; put wider fields first"),
    (
        "struct B { a: u64, b: u8 }",
        "`B`: 7 bytes of padding at the end; add a field `reserved: [u8; 7]`",
    ),
    ("#[repr(align(64))] struct C { a: u64 }", "`C`: 56 bytes of padding at the end"),
    ("struct D { a: *const u8 }", "`*const u8` cannot be part of a layout"),
    ("struct E { a: &'static u8 }", "`&'static u8` cannot be part of a layout"),
    ("struct F { a: usize }", "`usize` cannot be part of a layout"),
    ("struct G { a: [isize; 2] }", "`isize` cannot be part of a layout"),
    ("struct H { a: bool }", "`bool` cannot be part of a layout"),
    ("struct I { a: char }", "`char` cannot be part of a layout"),
    ("struct J { a: core::cmp::Ordering }", "Ordering` cannot be part of a layout"),
    ("struct K { a: u64, #[at(4)] b: u64 }", "`K`: `b` is pinned at 4 but lies at 8"),
    ("struct L where slot = 64 { a: [u8; 49] }", "shrink the message or set `slot = 128`"),
    (
        "struct M where slot = 96 { a: u64 }",
        "`M`: slots would share a cache line; make `slot` a multiple of 64",
    ),
    ("struct N where line = 128, slot = 192 { a: u64 }", "make `slot` a multiple of 128"),
    ("struct O where line = 32 { a: u64 }", "`O`: `line` is 32; make it 64 or 128"),
    ("struct P where size = 8 { a: u64 }", "a layout's options are `line` and `slot`"),
    (
        "struct Q { a: Plain, b: u8 } } enum Plain { A } bluebell_layouts::layout! {",
        "declare an enum inside `layout!`",
    ),
    ("struct R(String);", "`String` cannot be part of a layout"),
    ("struct S(u8, u8);", "`layout!` declares `struct A { a: u64 }`"),
    ("struct T<X> { a: X }", "without generics"),
    ("enum U: usize { A = 1 }", "an enum's values are integers of 8 to 64 bits"),
    ("enum V: u8 { A, B }", "give each variant its value on the wire"),
    ("enum W: u8 { A = 1, B = 1 }", "`W`: `A` and `B` have the same value"),
    ("enum X: u8 { A = 256 }", "literal out of range for `u8`"),
    ("enum Aa { A = 1 }", "an enum over an integer names that"),
    ("enum Ab { A(u8), B(u8) }", "give each kind of a set its layout and its tag"),
    ("enum Ac { A(u8) = 1, B(u16) = 1 }", "`Ac`: `A` and `B` both have tag 1"),
    ("enum Ad { A(bool) = 1 }", "`bool` cannot be part of a layout"),
    (
        "enum Ae { A([u8; 65536]) = 1 }",
        "`Ae`: `A` has 65536 bytes, and a kind can have at most 65535",
    ),
    ("enum Af {}", "`Af`: a set has from 1 to 256 kinds"),
    ("enum Ag { A(u8) = 1 } struct Ah { a: Ag }", "`Ag` cannot be part of a layout"),
    (
        "struct Ai { a: u8, #[since(1)] b: u8 }",
        "`Ai`: `b` is added in version 1; versions after the first count from 2",
    ),
    (
        "struct Aj { #[since(2)] a: u8, b: u8 }",
        "`Aj`: `b` follows a field that was added in version 2, and would move",
    ),
    ("struct Ak { a: u8, #[was(a)] b: u8 }", "`Ak`: `b` and `a` are both known to peers as `a`"),
    ("struct Al { a: u8, #[since(2, default = true)] b: u8 }", "expected `u8`, found `bool`"),
    (
        "struct Am { a: bool } struct An { a: Am } enum Ao { A(An) = 1 }",
        "`bool` cannot be part of a layout",
    ),
];

/// Looks for our own messages only, since the rest varies with the compiler and with zerocopy.
#[test]
fn unsound_layouts_fail_the_build_and_say_what_to_change() {
    let package = Path::new(env!("CARGO_TARGET_TMPDIR")).join("unsound-layouts");
    let (here, programs) = (env!("CARGO_MANIFEST_DIR"), package.join("src/bin"));
    let _ = fs::remove_dir_all(&programs);
    fs::create_dir_all(&programs).unwrap();
    let dependency = format!("[dependencies]\nbluebell-layouts.path = {here:?}");
    let manifest =
        format!("[package]\nname = \"unsound\"\nedition = \"2024\"\n{dependency}\n[workspace]");
    fs::write(package.join("Cargo.toml"), manifest).unwrap();
    fs::copy(Path::new(here).join("../Cargo.lock"), package.join("Cargo.lock")).unwrap();
    let sound = "struct Z where line = 128, slot = 128 { a: [u8; 104], #[at(104)] b: u64 }";
    for (index, declaration) in UNSOUND.iter().map(|case| case.0).chain([sound]).enumerate() {
        let program = format!("bluebell_layouts::layout! {{ {declaration} }}\nfn main() {{}}");
        fs::write(programs.join(format!("case{index}.rs")), program).unwrap();
    }

    let check = ["check", "--offline", "--keep-going", "--color=never", "--target-dir=target"];
    let output = Command::new(env!("CARGO")).args(check).current_dir(&package).output().unwrap();
    let said = String::from_utf8_lossy(&output.stderr);
    let failed =
        |index| said.contains(&format!("could not compile `unsound` (bin \"case{index}\")"));
    for (index, (declaration, message)) in UNSOUND.iter().enumerate() {
        assert!(failed(index) && said.contains(message), "{declaration}\n{said}");
        // The macro cannot see what another attribute does to a struct, and zerocopy objects as well.
        let is_alone = said.contains(&format!("\"case{index}\") due to 1 previous error"));
        assert!(is_alone || declaration.starts_with("#[repr"), "{declaration}\n{said}");
    }
    assert!(!failed(UNSOUND.len()), "{said}");
}
