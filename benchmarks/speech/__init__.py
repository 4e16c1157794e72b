"""Speech to text with Whisper, beside whisper.cpp and CTranslate2."""
