use std::sync::Arc;

use llguidance::api::TopLevelGrammar;
use llguidance::toktrie::{TokEnv, TokRxInfo, TokTrie, TokenizerEnv};
use llguidance::{Matcher, ParserFactory};

use crate::tokenizer::Tokenizer;
use crate::{Result, Sink, Slice, attempt};

struct Vocabulary {
    tokenizer: Arc<Tokenizer>,
    trie: TokTrie,
}

impl Vocabulary {
    /// Tokens that spell `text` exactly. A tokenizer may normalise a text, or open it with a space, which a line break
    /// in front absorbs.
    fn spell(&self, text: &str) -> Vec<u32> {
        let after = |lead: &str| {
            let tokens = self.tokenizer.encode_plain(&format!("{lead}{text}"));
            let mut endings = (0..tokens.len()).take(3).map(|skipped| &tokens[skipped..]);
            endings.find(|ending| self.trie.decode_raw(ending) == text.as_bytes()).map(<[u32]>::to_vec)
        };
        after("").or_else(|| after("\n")).unwrap_or_else(|| self.trie.greedy_tokenize(text.as_bytes()))
    }
}

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| self.spell(text))
    }
}

/// Joins grammars, given as a JSON list of [name, kind, source]. The first may refer to the others as `@name`.
fn join_grammars(parts: &[u8]) -> Result<TopLevelGrammar> {
    let mut grammars = Vec::new();
    for [name, kind, source] in serde_json::from_slice::<Vec<[String; 3]>>(parts)? {
        let mut grammar = TopLevelGrammar::from_tagged_str(&kind, &source)?.grammars.remove(0);
        grammar.name = Some(name);
        grammars.push(grammar);
    }
    Ok(TopLevelGrammar { grammars, max_tokens: None })
}

#[unsafe(no_mangle)]
extern "C" fn wl_factory_new(
    tokenizer: &Arc<Tokenizer>,
    tokens: Slice<Slice<u8>>,
    eos: Slice<u32>,
    error: Sink<u8>,
) -> Option<Box<ParserFactory>> {
    attempt(&error, || {
        let bytes: Vec<_> = tokens.get().iter().map(|token| token.get().to_vec()).collect();
        let first_eos = *eos.get().first().ok_or("the model has no end-of-sequence token")?;
        let trie = TokTrie::from(&TokRxInfo::new(bytes.len() as u32, first_eos), &bytes).with_eos_tokens(eos.get());
        let vocabulary: TokEnv = Arc::new(Vocabulary { tokenizer: tokenizer.clone(), trie });
        let mut factory = ParserFactory::new_simple(&vocabulary)?;
        factory.quiet().limits_mut().verbose_errors = false;
        Ok(Box::new(factory))
    })
}

#[unsafe(no_mangle)]
extern "C" fn wl_factory_free(_: Option<Box<ParserFactory>>) {}

#[unsafe(no_mangle)]
extern "C" fn wl_matcher_new(factory: &ParserFactory, parts: Slice<u8>, error: Sink<u8>) -> Option<Box<Matcher>> {
    attempt(&error, || Ok(Box::new(Matcher::new(Ok(factory.create_parser(join_grammars(parts.get())?)?)))))
}

#[unsafe(no_mangle)]
extern "C" fn wl_matcher_clone(matcher: &Matcher) -> Box<Matcher> {
    Box::new(matcher.deep_clone())
}

#[unsafe(no_mangle)]
extern "C" fn wl_matcher_fork(matcher: &Matcher) -> Box<Matcher> {
    Box::new(matcher.clone())
}

#[unsafe(no_mangle)]
extern "C" fn wl_matcher_free(_: Option<Box<Matcher>>) {}

#[unsafe(no_mangle)]
extern "C" fn wl_matcher_step(matcher: &mut Matcher, tokens: Slice<u32>, mask: Sink<u32>, error: Sink<u8>) -> bool {
    attempt(&error, || {
        if !matcher.is_stopped() && !tokens.get().is_empty() {
            matcher.consume_tokens(tokens.get())?;
        }
        mask.put(matcher.compute_mask_or_eos()?.as_slice());
        Ok(())
    })
    .is_some()
}
