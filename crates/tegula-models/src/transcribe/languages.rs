//! Whisper's languages.

/// Each code with its English name, and then other names for some.
const NAMES: &str = "af afrikaans,am amharic,ar arabic,as assamese,az azerbaijani,ba bashkir,be belarusian,\
    bg bulgarian,bn bengali,bo tibetan,br breton,bs bosnian,ca catalan,cs czech,cy welsh,da danish,de german,el greek,\
    en english,es spanish,et estonian,eu basque,fa persian,fi finnish,fo faroese,fr french,gl galician,gu gujarati,\
    ha hausa,haw hawaiian,he hebrew,hi hindi,hr croatian,ht haitian creole,hu hungarian,hy armenian,id indonesian,\
    is icelandic,it italian,ja japanese,jw javanese,ka georgian,kk kazakh,km khmer,kn kannada,ko korean,la latin,\
    lb luxembourgish,ln lingala,lo lao,lt lithuanian,lv latvian,mg malagasy,mi maori,mk macedonian,ml malayalam,\
    mn mongolian,mr marathi,ms malay,mt maltese,my myanmar,ne nepali,nl dutch,nn nynorsk,no norwegian,oc occitan,\
    pa punjabi,pl polish,ps pashto,pt portuguese,ro romanian,ru russian,sa sanskrit,sd sindhi,si sinhala,sk slovak,\
    sl slovenian,sn shona,so somali,sq albanian,sr serbian,su sundanese,sv swedish,sw swahili,ta tamil,te telugu,\
    tg tajik,th thai,tk turkmen,tl tagalog,tr turkish,tt tatar,uk ukrainian,ur urdu,uz uzbek,vi vietnamese,yi yiddish,\
    yo yoruba,yue cantonese,zh chinese,\
    ca valencian,es castilian,he iw,ht haitian,jw jv,lb letzeburgesch,my burmese,nl flemish,no nb,pa panjabi,ps pushto,\
    ro moldavian,ro moldovan,si sinhalese,tl fil,tl filipino,zh mandarin";

pub struct Language {
    pub code: String,
    /// A model that knows only English has none.
    pub token: Option<u32>,
}

impl Language {
    /// Its English name in lower case, or else its code.
    pub fn name(&self) -> &str {
        self.names().next().unwrap_or(&self.code)
    }

    fn names(&self) -> impl Iterator<Item = &'static str> {
        NAMES.split(',').filter_map(|entry| entry.strip_prefix(&self.code)?.strip_prefix(' '))
    }

    /// Whether this is its code, its token, a name of it, or a locale such as `pt-BR`, in any case.
    pub fn is_called(&self, given: &str) -> bool {
        let given = given.trim().trim_matches(['<', '|', '>']).to_lowercase();
        let given = given.split(['-', '_']).next().unwrap_or_default();
        given == self.code || self.names().any(|name| name == given)
    }
}
