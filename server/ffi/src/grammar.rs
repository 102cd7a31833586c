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

impl TokenizerEnv for Vocabulary {
    fn tok_trie(&self) -> &TokTrie {
        &self.trie
    }

    fn tokenize_bytes(&self, bytes: &[u8]) -> Vec<u32> {
        self.trie.tokenize_with_greedy_fallback(bytes, |text| self.tokenizer.encode_plain(text))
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
    size: u32,
    eos: Slice<u32>,
    error: Sink<u8>,
) -> Option<Box<ParserFactory>> {
    attempt(&error, || {
        let mut bytes = tokenizer.bytes.clone();
        bytes.resize(size as usize, Vec::new());
        let first_eos = *eos.get().first().ok_or("the model has no end-of-sequence token")?;
        let trie = TokTrie::from(&TokRxInfo::new(size, first_eos), &bytes).with_eos_tokens(eos.get());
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
