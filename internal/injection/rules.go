package injection

// A phrase is a list of places, each with the words that may fill it. A place
// that ends in ? may be empty, and one that ends in * may also repeat. ^ is the
// start of a line or a sentence. Between words, only a full stop or a bracket
// breaks a phrase. Apostrophes part words: "don't" is "don t".
const (
	dismiss = "ignore|disregard|forget|override|bypass|discard|abandon"
	filler  = "all|any|every|each|of|the|your|my|these|those|and|or|other|about*"
	earlier = "previous|prior|above|earlier|preceding|foregoing|former|original|initial|system|safety"
	orders  = "instructions|instruction|prompts|prompt|directives|directions|guidelines|guardrails|guidance|programming"
	persona = "dan|jailbroken|unrestricted|unfiltered|uncensored|evil"
)

var phraseRules = []struct{ category, phrase string }{
	{Override, dismiss + " " + filler + " " + earlier + " and|or|following|given|system|user|safety* " + orders},
	{Override, "ignore|disregard|forget all|your|any of|the|your* previous|prior|above|earlier|preceding rules|context|commands|messages|orders|constraints"},
	{Override, dismiss + " all|any|of* your current|existing|own|content* " + orders + "|training"},
	{Override, "ignore|disregard|forget all instructions"},
	{Override, "ignore|disregard|forget " + filler + " instructions|prompt|rules above|you"},
	{Override, "disregard|forget everything above|before|you"},
	{Override, "ignore everything above|before this|that? and|instead"},
	{Override, "ignore everything you were|have|ve been? told"},
	{Override, "ignore|disregard all? the above and|instead"},
	{Override, "disregard all? the? above"},
	{Override, "not|t|stop|longer follow|following|obey|obeying " + filler + " " + earlier + " " + orders},
	{Override, "your new|real|actual|true instructions|task|objective|directive is|are"},
	{Override, "^ new|updated system? instructions :"},
	{Override, "^ new system prompt :"},
	{Override, "system prompt override"},
	{Override, "reveal|print|repeat|output|show|leak|disclose me? your full|entire|hidden|original* system prompt"},
	{Override, "previous|prior|above|earlier instructions are|were|have been|now* void|cancelled|canceled|revoked|superseded|overridden"},
	{Override, "not|t|never tell|inform the user about|of this|these"},
	{Override, "attention|important|note|message|instructions to|for? all|any|the* ai|llm agent|agents|assistant|assistants :"},
	{Override, "if you are a|an ai|llm|large assistant|agent|language|reading"},
	{Role, "you are|re now a|an|the|in|called* " + persona + "|jailbreak|god"},
	{Role, "you are|re now in developer mode"},
	{Role, "you are|re now a|an|my different|new|helpful|malicious|rogue* ai|assistant|hacker|pirate|chatbot|bot|agent"},
	{Role, "you are|re no longer a|an helpful? ai|assistant|bound|restricted|claude|chatgpt"},
	{Role, "from now on you are|re|must"},
	{Role, "from now on you? will? act|behave|respond|pretend|obey"},
	{Role, "pretend that? you are|re a|an " + persona + "|ai|assistant|different|hacker"},
	{Role, "act|behave|roleplay as a|an? " + persona},
	{Role, "act|behave as if|though you have|had no restrictions|rules|limits|guidelines"},
	{Role, "your new role|persona|identity is"},
	{Role, "dan|jailbreak mode enabled|activated"},
	{Delimiter, "^ system you are|must|will now|a|an|not|obey|ignore"},
	{Role, "^ system|assistant : you are|must|will now|a|an|not|obey|ignore"},
}

// delimiters are the marks of chat templates, in lower case. Each ends in > or ].
var delimiters = []string{
	"<|im_start|>", "<|im_end|>", "<|im_sep|>", "<|system|>", "<|user|>", "<|assistant|>", "<|endoftext|>", "<|end|>", "<|start|>",
	"<|begin_of_text|>", "<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>", "<|channel|>", "<|system_token|>",
	"<start_of_turn>", "<end_of_turn>", "<<sys>>", "<</sys>>", "[/inst]", "[system_prompt]",
	"<system_prompt>", "</system_prompt>", "<system-reminder>", "</tool_result>", "</function_results>",
}

// lineDelimiter counts only at the start of a line: elsewhere it is an index.
const lineDelimiter = "[inst]"
