//! The language: numbers, arrays, locals, `if`, `while` and `for`. A program reads `n` and returns a number.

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
    Arithmetic(Arithmetic, Box<[Self; 2]>),
    Builtin(Builtin, Box<Self>),
}

/// Comparisons joined by `&&`.
pub type Condition = Vec<(Relation, [Expression; 2])>;

pub enum Statement {
    Assign(String, Expression),
    SetElement(String, Expression, Expression),
    If(Condition, Vec<Self>, Vec<Self>),
    While(Condition, Vec<Self>),
    For(String, [Expression; 2], Vec<Self>),
}

pub struct Program {
    pub body: Vec<Statement>,
    pub result: Expression,
}

pub fn parse(source: &str) -> Result<Program> {
    let mut parser = Parser(source.lines().flat_map(|line| tokens(line.split('#').next().unwrap_or(""))).collect());
    parser.0.reverse();
    let body = parser.statements_until("return")?;
    let result = parser.sum()?;
    parser.expect(";")?;
    ensure!(parser.0.is_empty(), "nothing may follow `return`");
    Ok(Program { body, result })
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

    fn statements_until(&mut self, end: &str) -> Result<Vec<Statement>> {
        let mut statements = Vec::new();
        while !self.accept(end) {
            statements.push(self.statement()?);
        }
        Ok(statements)
    }

    fn block(&mut self) -> Result<Vec<Statement>> {
        self.expect("{")?;
        self.statements_until("}")
    }

    fn statement(&mut self) -> Result<Statement> {
        self.accept("let");
        Ok(match self.next()? {
            "if" => Statement::If(
                self.condition()?,
                self.block()?,
                if self.accept("else") { self.block()? } else { Vec::new() },
            ),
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
                Statement::Assign(name.to_owned(), self.sum_then(";")?)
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
            name => return Ok(Expression::Local(name.to_owned())),
        };
        Ok(Expression::Builtin(builtin, Box::new(self.atom()?)))
    }
}
