// llama.cpp, or with FOOTHILL_IK ik_llama.cpp, as an engine that takes turns: see engines.py.
//
// usage: peer MODEL THREADS SEQUENCES LENGTH   serves that many sequences of at most that length
//        peer MODEL QUANTIZED                  writes Q8_0, with a BFLOAT16 output layer
#include <llama.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using Tokens = std::vector<llama_token>;
using Clock = std::chrono::steady_clock;

constexpr int kMostTokens = 2048;  // In one call: the default of both.

void expect(bool holds, const char* otherwise) {
  if (!holds) throw std::runtime_error(otherwise);
}

#ifdef FOOTHILL_IK

// In one context, each token would attend over the cells of all sequences, and mask most. A context
// for each is more than twice as fast, though they then share no matmul.
constexpr bool kSharesAContext = false;

void give_its_best(llama_model_params& model, llama_context_params& context) {
  model.repack_tensors = model.merge_qkv = model.flash_attn = true;
  model.use_mmap = false;  // Its own memory gets huge pages.
  context.flash_attn = context.rope_cache = true;
  if (ggml_cpu_has_avx512_bf16() != 0) context.type_k = context.type_v = GGML_TYPE_BF16;
}

void forget_from(llama_context* context, int sequence, int position) {
  llama_kv_cache_seq_rm(context, sequence, position, -1);
}

int length_of(llama_context* context, int sequence) {
  return llama_kv_cache_seq_pos_max(context, sequence) + 1;
}

// Its calls for a sequence's state end in flags.
template <typename Call, typename... Arguments>
size_t on_state(Call call, Arguments... arguments) {
  return call(arguments..., 0);
}

#else

constexpr bool kSharesAContext = true;

void give_its_best(llama_model_params& model, llama_context_params& context) {
  model.load_mode = LLAMA_LOAD_MODE_NONE;  // Its own memory gets huge pages.
  context.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_ENABLED;
  context.kv_unified = false;  // Each sequence has its own cells, and attends to no others.
}

void forget_from(llama_context* context, int sequence, int position) {
  llama_memory_seq_rm(llama_get_memory(context), sequence, position, -1);
}

int length_of(llama_context* context, int sequence) {
  return llama_memory_seq_pos_max(llama_get_memory(context), sequence) + 1;
}

template <typename Call, typename... Arguments>
size_t on_state(Call call, Arguments... arguments) {
  return call(arguments...);
}

#endif

struct Sequence {
  llama_context* context;
  int id;  // Within that.
};

// It lives until the process ends.
class Engine {
 public:
  Engine(const char* path, int threads, int sequences, int length)
      : together_(kSharesAContext ? sequences : 1) {
    llama_model_params for_model = llama_model_default_params();
    llama_context_params for_context = llama_context_default_params();
    for_context.n_threads = for_context.n_threads_batch = threads;
    for_context.n_seq_max = together_;
    for_context.n_ctx = together_ * length;
    give_its_best(for_model, for_context);
    llama_model* model = llama_model_load_from_file(path, for_model);
    expect(model != nullptr, "the model did not load");
    vocabulary_ = llama_vocab_n_tokens(llama_model_get_vocab(model));
    while (std::ssize(sequences_) < sequences) {
      llama_context* context = llama_init_from_model(model, for_context);
      expect(context != nullptr, "a context was not made");
      for (int id = 0; id < together_; ++id) sequences_.push_back({context, id});
    }
  }

  // Returns the seconds for each token of the prompt.
  double prefill(const Tokens& prompt, Tokens& answer) {
    const Clock::time_point start = Clock::now();
    read(prompt);
    answer.push_back(best_after(sequences_[0].context, static_cast<int>(prompt.size()) - 1));
    return seconds_since(start) / static_cast<double>(prompt.size());
  }

  // Returns the seconds for each new token. Every sequence gets this prompt.
  double decode(Tokens prompt, int steps, Tokens& answer) {
    Tokens next(sequences_.size(), prompt.back());
    prompt.pop_back();
    const auto length = static_cast<int>(prompt.size());
    if (prompt != held_) {
      read(prompt);
      copy_first_sequence();
    }
    for (const auto& [context, id] : sequences_) {
      forget_from(context, id, length);
      expect(length_of(context, id) == length, "a sequence lacks the prompt");
    }
    Clock::time_point start;
    for (int step = 0; step < steps; ++step) {
      if (step == 1) start = Clock::now();  // As for vLLM, the first token belongs to the prompt.
      for (size_t first = 0; first < next.size(); first += together_) {
        llama_context* context = sequences_[first].context;
        for (int id = 0; id < together_; ++id) add(next[first + id], length + step, id, true);
        run_batch(context);
        for (int id = 0; id < together_; ++id) next[first + id] = best_after(context, id);
      }
      answer.push_back(next.back());
    }
    return seconds_since(start) / static_cast<double>(next.size() * (steps - 1));
  }

 private:
  static double seconds_since(Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  }

  void add(llama_token token, int position, int id, bool has_output) {
    const int at = batch_.n_tokens++;
    batch_.token[at] = token;
    batch_.pos[at] = position;
    batch_.n_seq_id[at] = 1;
    batch_.seq_id[at][0] = id;
    batch_.logits[at] = has_output ? 1 : 0;
  }

  void run_batch(llama_context* context) {
    expect(llama_decode(context, batch_) == 0, "a step failed");
    batch_.n_tokens = 0;
  }

  llama_token best_after(llama_context* context, int token_of_batch) const {
    const float* logits = llama_get_logits_ith(context, token_of_batch);
    return static_cast<llama_token>(std::max_element(logits, logits + vocabulary_) - logits);
  }

  // Into the first sequence.
  void read(const Tokens& prompt) {
    const auto length = static_cast<int>(prompt.size());
    expect(length <= kMostTokens, "the prompt is too long");
    for (const auto& [context, id] : sequences_) forget_from(context, id, 0);
    for (int at = 0; at < length; ++at) add(prompt[at], at, 0, at == length - 1);
    run_batch(sequences_[0].context);
    held_ = prompt;
  }

  // Through its saved state, so that each copy has cells of its own.
  void copy_first_sequence() {
    llama_context* first = sequences_[0].context;
    std::vector<uint8_t> state(on_state(llama_state_seq_get_size, first, 0));
    on_state(llama_state_seq_get_data, first, state.data(), state.size(), 0);
    for (const auto& [context, id] : std::span(sequences_).subspan(1))
      on_state(llama_state_seq_set_data, context, state.data(), state.size(), id);
  }

  int together_, vocabulary_ = 0;
  std::vector<Sequence> sequences_;
  llama_batch batch_ = llama_batch_init(kMostTokens, 0, 1);
  Tokens held_;
};

void take_turns(Engine engine) {
  std::cout << "ready\n" << std::flush;
  std::string verb;
  for (int steps = 0, count = 0, length = 0; std::cin >> verb >> steps >> count >> length;) {
    Tokens prompt(length), answer;
    for (int at = 0; at < count * length; ++at) std::cin >> prompt[at % length];  // The last stays.
    std::cout << (verb == "prefill" ? engine.prefill(prompt, answer)
                                    : engine.decode(prompt, steps, answer));
    for (const llama_token token : answer) std::cout << ' ' << token;
    std::cout << '\n' << std::flush;
  }
}

void quantize(const char* from, const char* to) {
  llama_model_quantize_params options = llama_model_quantize_default_params();
  options.ftype = LLAMA_FTYPE_MOSTLY_Q8_0;
  options.pure = true;
  options.token_embedding_type = options.output_tensor_type = GGML_TYPE_BF16;
  expect(llama_model_quantize(from, to, &options) == 0, "quantizing failed");
}

}  // namespace

int main(int count, char** words) try {
  expect(count == 3 || count == 5, "usage: see the top of peer.cc");
  llama_backend_init();
  if (count == 3) {
    quantize(words[1], words[2]);
  } else {
    take_turns({words[1], std::stoi(words[2]), std::stoi(words[3]), std::stoi(words[4])});
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
