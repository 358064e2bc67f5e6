//! `netlink.h`, `rtnetlink.h` and `if_addr.h`, and the kernel's `struct user_msghdr`.

structures! {
    Header[16] { len: u32, kind: u16, flags: u16, sequence: u32, port: u32 }
    LinkMessage[16] { family: u8, padding: u8, kind: u16, index: u32, flags: u32, change: u32 }
    AddressMessage[8] { family: u8, prefix_len: u8, flags: u8, scope: u8, index: u32 }
    RouteMessage[12] {
        family: u8, destination_len: u8, source_len: u8, tos: u8, table: u8, protocol: u8, scope: u8,
        kind: u8, flags: u32,
    }
    MessageHeader[56] {
        name: u64, name_len: u32, padding1: u32, buffers: u64, buffer_count: u64, control: u64,
        control_len: u64, flags: i32, padding2: u32,
    }
}
