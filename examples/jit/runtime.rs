//! What compiled code calls on its slow paths, and the layout of a boxed value.
//!
//! A float is its own bits. Everything else is a NaN that arithmetic never produces, with a tag in the top 16 bits.

use crate::parser::{Arithmetic, Record, Relation};
use std::sync::atomic::{AtomicU8, Ordering};

pub const INTEGER_TAG: u64 = 0xfff9 << 48;
pub const ARRAY_TAG: u64 = 0xfffa << 48;
pub const RECORD_TAG: u64 = 0xfffb << 48;

/// Loops poll this, so that a host could stop them or collect garbage.
pub static INTERRUPT: AtomicU8 = AtomicU8::new(0);

fn number(value: u64) -> f64 {
    match value {
        ..INTEGER_TAG => f64::from_bits(value),
        INTEGER_TAG..ARRAY_TAG => f64::from(value as i32),
        _ => type_error(),
    }
}

/// For mixed operands, and for integers that overflow.
pub extern "C" fn arithmetic(operator: u64, a: u64, b: u64) -> u64 {
    let (a, b) = (number(a), number(b));
    let result = match operator {
        _ if operator == Arithmetic::Add as u64 => a + b,
        _ if operator == Arithmetic::Subtract as u64 => a - b,
        _ if operator == Arithmetic::Multiply as u64 => a * b,
        _ => a / b,
    };
    result.to_bits()
}

pub extern "C" fn compare(relation: u64, a: u64, b: u64) -> u64 {
    let (a, b) = (number(a), number(b));
    u64::from(match relation {
        _ if relation == Relation::Less as u64 => a < b,
        _ if relation == Relation::AtMost as u64 => a <= b,
        _ => a == b,
    })
}

/// A length, then that many zeros. Arrays live as long as the process.
pub extern "C" fn new_array(length: u64) -> u64 {
    let mut words = vec![0; length as usize + 1];
    words[0] = length;
    words.leak().as_mut_ptr() as u64
}

/// Its shape, which is the address of its declaration, and then its fields. Records live as long as the process.
pub extern "C" fn new_record(shape: &Record) -> u64 {
    let mut words = vec![0; shape.fields.len() + 1];
    words[0] = std::ptr::from_ref(shape) as u64;
    words.leak().as_mut_ptr() as u64
}

/// The address of a field, in a record of another shape than the code expects.
pub extern "C" fn find_field(record: &&Record, name: &String) -> u64 {
    let Some(index) = record.fields.iter().position(|field| field == name) else { type_error() };
    std::ptr::from_ref(record) as u64 + 8 * (index as u64 + 1)
}

pub extern "C" fn handle_interrupt() -> u64 {
    INTERRUPT.swap(0, Ordering::Relaxed).into()
}

pub extern "C" fn type_error() -> ! {
    eprintln!("the program used a value of the wrong type, or an index out of range");
    std::process::exit(1)
}
