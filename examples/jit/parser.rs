//! The language: numbers, arrays, records, functions, locals, `if`, `while` and `for`. A program reads `n` and returns a number.

use anyhow::{Context, Result, bail, ensure};

#[derive(Clone, Copy, PartialEq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    /// Always gives a float.
    Divide,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Relation {
    Less,
    AtMost,
    Equal,
}

#[derive(Clone, Copy)]
pub enum Builtin {
    Array,
    Float,
    Sqrt,
}

pub enum Expression {
    Integer(i32),
    Float(f64),
    Local(String),
    Element(String, Box<Self>),
    Field(String, String),
    /// Of a function, or of a record's name, which makes one.
    Call(String, Vec<Self>),
    Arithmetic(Arithmetic, Box<[Self; 2]>),
    Builtin(Builtin, Box<Self>),
}

/// Comparisons joined by `&&`.
pub type Condition = Vec<(Relation, [Expression; 2])>;

pub enum Statement {
    Assign(String, Expression),
    SetElement(String, Expression, Expression),
    SetField(String, String, Expression),
    Return(Expression),
    If(Condition, Vec<Self>, Vec<Self>),
    While(Condition, Vec<Self>),
    For(String, [Expression; 2], Vec<Self>),
}

pub struct Function {
    pub name: String,
    pub params: Vec<String>,
    /// The last statement returns.
    pub body: Vec<Statement>,
}

pub struct Record {
    pub name: String,
    pub fields: Vec<String>,
}

pub struct Program {
    pub records: Vec<Record>,
    /// The last is the program's own body.
    pub functions: Vec<Function>,
}

pub fn parse(source: &str) -> Result<Program> {
    let mut parser = Parser(source.lines().flat_map(|line| tokens(line.split('#').next().unwrap_or(""))).collect());
    parser.0.reverse();
    let (mut records, mut functions, mut body) = (Vec::new(), Vec::new(), Vec::new());
    while !parser.0.is_empty() {
        if parser.accept("record") {
            records.push(Record { name: parser.name()?, fields: parser.list(Parser::name)? });
            parser.expect(";")?;
        } else if parser.accept("fn") {
            functions.push(Function {
                name: parser.name()?,
                params: parser.list(Parser::name)?,
                body: parser.block()?,
            });
        } else {
            body.push(parser.statement()?);
        }
    }
    functions.push(Function { name: "the program".to_owned(), params: vec!["n".to_owned()], body });
    for Function { name, body, .. } in &functions {
        ensure!(matches!(body.last(), Some(Statement::Return(_))), "{name} must end with `return`");
    }
    Ok(Program { records, functions })
}

fn tokens(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        rest = rest.trim_start();
        let first = rest.chars().next()?;
        let word = rest.find(|c: char| !c.is_alphanumeric() && c != '_' && c != '.').unwrap_or(rest.len());
        let length = match ["..", "<=", ">=", "==", "&&"].iter().any(|pair| rest.starts_with(pair)) {
            true => 2,
            false => rest[..word].find("..").unwrap_or(word).max(first.len_utf8()),
        };
        let token;
        (token, rest) = rest.split_at(length);
        Some(token)
    })
}

/// The tokens that are left, the next one last.
struct Parser<'a>(Vec<&'a str>);

impl<'a> Parser<'a> {
    fn next(&mut self) -> Result<&'a str> {
        self.0.pop().context("the program ends too early")
    }

    fn accept(&mut self, token: &str) -> bool {
        self.0.pop_if(|next| *next == token).is_some()
    }

    fn expect(&mut self, token: &str) -> Result<()> {
        let found = self.next()?;
        ensure!(found == token, "expected `{token}`, found `{found}`");
        Ok(())
    }

    fn name(&mut self) -> Result<String> {
        self.next().map(str::to_owned)
    }

    /// In brackets, with commas.
    fn list<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect("(")?;
        let mut items = Vec::new();
        while !self.accept(")") {
            if !items.is_empty() {
                self.expect(",")?;
            }
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn block(&mut self) -> Result<Vec<Statement>> {
        self.expect("{")?;
        let mut statements = Vec::new();
        while !self.accept("}") {
            statements.push(self.statement()?);
        }
        Ok(statements)
    }

    fn statement(&mut self) -> Result<Statement> {
        self.accept("let");
        Ok(match self.next()? {
            "if" => Statement::If(
                self.condition()?,
                self.block()?,
                if self.accept("else") { self.block()? } else { Vec::new() },
            ),
            "return" => Statement::Return(self.sum_then(";")?),
            "while" => Statement::While(self.condition()?, self.block()?),
            "for" => {
                let name = self.next()?.to_owned();
                self.expect("in")?;
                Statement::For(name, [self.sum_then("..")?, self.sum()?], self.block()?)
            }
            name if self.accept("[") => {
                let index = self.sum_then("]")?;
                self.expect("=")?;
                Statement::SetElement(name.to_owned(), index, self.sum_then(";")?)
            }
            name => {
                self.expect("=")?;
                let value = self.sum_then(";")?;
                match name.split_once('.') {
                    Some((record, field)) => Statement::SetField(record.to_owned(), field.to_owned(), value),
                    None => Statement::Assign(name.to_owned(), value),
                }
            }
        })
    }

    fn condition(&mut self) -> Result<Condition> {
        let mut parts = Vec::new();
        while parts.is_empty() || self.accept("&&") {
            let (left, relation, right) = (self.sum()?, self.next()?, self.sum()?);
            parts.push(match relation {
                "<" => (Relation::Less, [left, right]),
                ">" => (Relation::Less, [right, left]),
                "<=" => (Relation::AtMost, [left, right]),
                ">=" => (Relation::AtMost, [right, left]),
                "==" => (Relation::Equal, [left, right]),
                other => bail!("expected a comparison, found `{other}`"),
            });
        }
        Ok(parts)
    }

    fn sum_then(&mut self, token: &str) -> Result<Expression> {
        let sum = self.sum()?;
        self.expect(token).map(|()| sum)
    }

    fn sum(&mut self) -> Result<Expression> {
        self.chain([("+", Arithmetic::Add), ("-", Arithmetic::Subtract)], |parser| {
            parser.chain([("*", Arithmetic::Multiply), ("/", Arithmetic::Divide)], Self::atom)
        })
    }

    fn chain(
        &mut self,
        operators: [(&str, Arithmetic); 2],
        operand: fn(&mut Self) -> Result<Expression>,
    ) -> Result<Expression> {
        let mut left = operand(self)?;
        while let Some((_, operator)) = operators.into_iter().find(|(token, _)| self.accept(token)) {
            left = Expression::Arithmetic(operator, Box::new([left, operand(self)?]));
        }
        Ok(left)
    }

    fn atom(&mut self) -> Result<Expression> {
        let sign = if self.accept("-") { "-" } else { "" };
        let token = self.next()?;
        if token.starts_with(|c: char| c.is_ascii_digit()) {
            let number = format!("{sign}{token}");
            return Ok(if token.contains('.') {
                Expression::Float(number.parse()?)
            } else {
                Expression::Integer(number.parse()?)
            });
        }
        ensure!(sign.is_empty(), "only a number can be negated");
        let builtin = match token {
            "(" => return self.sum_then(")"),
            "array" => Builtin::Array,
            "float" => Builtin::Float,
            "sqrt" => Builtin::Sqrt,
            name if self.accept("[") => return Ok(Expression::Element(name.to_owned(), Box::new(self.sum_then("]")?))),
            name if self.0.last() == Some(&"(") => return Ok(Expression::Call(name.to_owned(), self.list(Self::sum)?)),
            name => {
                return Ok(match name.split_once('.') {
                    Some((record, field)) => Expression::Field(record.to_owned(), field.to_owned()),
                    None => Expression::Local(name.to_owned()),
                });
            }
        };
        Ok(Expression::Builtin(builtin, Box::new(self.atom()?)))
    }
}
