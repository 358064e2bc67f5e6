//! Says what each instruction means to the device, from its mnemonic and its place in the source.

use std::collections::HashMap;
use std::io::{Seek, Write};
use std::path::Path;

use anyhow::Result;

use super::Cpu;
use super::listing::{Function, Instruction};
use crate::workspace::output;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    WqeStore,
    SendRecord,
    ReceiveRecord,
    ConsumerRecord,
    ArmRecord,
    /// A store to a doorbell register, with the constant part of its address.
    Register {
        bytes: u8,
        offset: i64,
    },
    OwnerLoad,
    FieldLoad,
    /// rdma-core's `udma_to_device_barrier`.
    StoreBarrier,
    /// `udma_from_device_barrier`.
    LoadBarrier,
    /// `mmio_wc_start` and `mmio_flush_writes`.
    Flush,
    Call,
    Jump,
    Branch,
    Return,
    Trap,
    Other,
}

/// The inlined calls that led to an instruction, innermost first.
type Origin = Vec<Frame>;

#[derive(Debug)]
struct Frame {
    function: String,
    /// The file under hw/mlx5/src, if the function is from there.
    file: Option<String>,
}

/// Drops the functions that hold none of our code, and gives the steps of the others.
pub fn classify(cpu: Cpu, functions: &mut Vec<Function>, program: &Path) -> Result<Vec<Vec<Step>>> {
    let instructions = functions.iter().flat_map(|function| &function.code);
    let accesses = instructions.filter(|instruction| memory_operand(instruction).is_some());
    let origins = origins(cpu, program, accesses.map(|instruction| instruction.address))?;
    functions.retain(|function| function.code.iter().any(|i| origins.contains_key(&i.address)));
    let step = |instruction: &Instruction| {
        let access = || access(cpu, instruction, origins.get(&instruction.address)?);
        by_mnemonic(cpu, instruction).or_else(access).unwrap_or(Step::Other)
    };
    let steps_of = |function: &Function| {
        let mut steps: Vec<Step> = function.code.iter().map(step).collect();
        find_merged_records(&function.code, &mut steps);
        steps
    };
    Ok(functions.iter().map(steps_of).collect())
}

/// When the compiler shares one record store between a plain and a BlueFlame doorbell, the store
/// loses its place in the source. It is then known as the 32-bit store that a flush follows.
fn find_merged_records(code: &[Instruction], steps: &mut [Step]) {
    let is_word_store = |instruction: &Instruction| {
        memory_operand(instruction).is_some()
            && match instruction.mnemonic.as_str() {
                "str" => instruction.operands.starts_with('w'),
                "mov" => instruction.operands.starts_with("DWORD"),
                _ => false,
            }
    };
    for flush in 0..steps.len() {
        if steps[flush] == Step::Flush
            && let Some(index) = (0..flush)
                .rfind(|&index| steps[index] != Step::Other || is_word_store(&code[index]))
            && steps[index] == Step::Other
        {
            steps[index] = Step::SendRecord;
        }
    }
}

/// The origins of those addresses that come from hw/mlx5.
fn origins(
    cpu: Cpu,
    program: &Path,
    addresses: impl Iterator<Item = u64>,
) -> Result<HashMap<u64, Origin>> {
    let mut input = tempfile::tempfile()?;
    input.write_all(
        addresses.map(|address| format!("{address:#x}\n")).collect::<String>().as_bytes(),
    )?;
    input.rewind()?;
    let mut addr2line = cpu.tool("addr2line");
    addr2line.args(["--addresses", "--functions", "--inlines", "--demangle", "--exe"]).arg(program);
    let frames = output(addr2line.stdin(input))?;

    let mut origins = HashMap::<u64, Origin>::new();
    let (mut lines, mut address) = (frames.lines(), 0);
    while let Some(line) = lines.next() {
        if let Some(digits) = line.strip_prefix("0x") {
            address = u64::from_str_radix(digits, 16)?;
        } else {
            let place = lines.next().and_then(|place| place.split_once("hw/mlx5/src/"));
            let file = place.and_then(|(_, place)| place.split(':').next()).map(Into::into);
            // Inlined functions are named `write<T>`, and others `path::Type<T>::write`.
            let name = if line.ends_with('>') { line.split('<').next() } else { Some(line) };
            let function = name.and_then(|name| name.rsplit("::").next()).unwrap_or(line).into();
            origins.entry(address).or_default().push(Frame { function, file });
        }
    }
    origins.retain(|_, origin| origin.iter().any(|frame| frame.file.is_some()));
    Ok(origins)
}

fn by_mnemonic(cpu: Cpu, instruction: &Instruction) -> Option<Step> {
    let (mnemonic, operands) = (instruction.mnemonic.as_str(), instruction.operands.as_str());
    Some(match (cpu, mnemonic, operands) {
        (Cpu::X86_64, "sfence", _) | (Cpu::Aarch64, "dsb", "st") => Step::Flush,
        (Cpu::Aarch64, "dmb", "oshld") => Step::LoadBarrier,
        (Cpu::Aarch64, "dmb", "oshst") => Step::StoreBarrier,
        (Cpu::X86_64, "call", _) | (Cpu::Aarch64, "bl" | "blr", _) => Step::Call,
        (Cpu::X86_64, "jmp", _) | (Cpu::Aarch64, "b" | "br", _) => Step::Jump,
        (Cpu::X86_64, "ud2" | "int3", _) | (Cpu::Aarch64, "brk" | "udf", _) => Step::Trap,
        (_, "ret", _) => Step::Return,
        (Cpu::X86_64, ..) if mnemonic.starts_with('j') => Step::Branch,
        (Cpu::Aarch64, "cbz" | "cbnz" | "tbz" | "tbnz", _) => Step::Branch,
        (Cpu::Aarch64, ..) if mnemonic.starts_with("b.") => Step::Branch,
        _ => return None,
    })
}

/// What is between the brackets, unless it is a constant or a slot of the stack.
fn memory_operand(instruction: &Instruction) -> Option<&str> {
    let (_, rest) = instruction.operands.rsplit_once('[')?;
    let (operand, _) = rest.split_once(']')?;
    let is_local = ["rsp", "rip", "sp", "x29"].iter().any(|base| operand.starts_with(base));
    let is_lane = operand.parse::<u8>().is_ok();
    // Padding has the form of an access, and its neighbour's origin.
    let is_access = !instruction.is_padding() && instruction.mnemonic != "lea";
    (!is_local && !is_lane && is_access).then_some(operand)
}

fn access(cpu: Cpu, instruction: &Instruction, origin: &Origin) -> Option<Step> {
    let in_file = |file: &str| origin.iter().any(|frame| frame.file.as_deref() == Some(file));
    let within = |function: &str| origin.iter().any(|frame| frame.function == function);
    // addr2line may give the innermost frame the name of the whole function.
    let is_register_store =
        |frame: &Frame| frame.function == "store" && frame.file.as_deref() == Some("register.rs");
    let ours = origin.iter().position(|frame| frame.file.is_some())?;
    let (function, file) = (origin[ours].function.as_str(), origin[ours].file.as_deref()?);
    let callee = origin[..ours].last().map(|frame| frame.function.as_str());
    let first_operand = instruction.operands.split(',').next()?;
    let is_store = match cpu {
        Cpu::X86_64 => {
            first_operand.contains('[') && !["cmp", "test"].contains(&&*instruction.mnemonic)
        }
        Cpu::Aarch64 => instruction.mnemonic.starts_with("st"),
    };
    Some(match (is_store, file, function) {
        (true, "record.rs", _) if in_file("send.rs") => Step::SendRecord,
        (true, "record.rs", _) if in_file("receive.rs") => Step::ReceiveRecord,
        (true, "record.rs", _) if within("arm") => Step::ArmRecord,
        (true, "record.rs", _) => Step::ConsumerRecord,
        (true, "register.rs", _) if origin.iter().any(is_register_store) => {
            register_store(instruction)?
        }
        (true, "inline.rs" | "send.rs", _) | (true, "receive.rs", "write_list") => Step::WqeStore,
        (false, "completion.rs", _) if callee == Some("load") => Step::OwnerLoad,
        (false, "completion.rs", _) if callee == Some("read") => Step::FieldLoad,
        _ => return None,
    })
}

/// A store of a width that neither libmlx5 nor UCX uses has zero bytes, which no rule accepts.
fn register_store(instruction: &Instruction) -> Option<Step> {
    let bytes = match (instruction.mnemonic.as_str(), &instruction.operands) {
        ("st4", _) => 64,
        ("mov", operands) if operands.starts_with("QWORD") => 8,
        ("movups" | "movdqu", operands) if operands.starts_with("XMMWORD") => 16,
        ("str" | "stur", operands) if operands.starts_with('x') => 8,
        _ => 0,
    };
    let operand = memory_operand(instruction)?;
    let offset = match operand.split_once("0x") {
        Some((before, digits)) if before.ends_with('-') => -i64::from_str_radix(digits, 16).ok()?,
        Some((_, digits)) => i64::from_str_radix(digits, 16).ok()?,
        None => 0,
    };
    Some(Step::Register { bytes, offset })
}
